"""The fields of XLA's protobuf messages that are used. The library keeps all others unread.

Text is declared as bytes, since one name that is not UTF-8 would else spoil the whole file.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from profmagic._readers.limits import Unreadable

# For each message, its fields as "number name type". A star marks a repeated one.
_MESSAGES = {
    "Space": "1 planes *Plane, 2 errors *bytes, 3 warnings *bytes, 4 hostnames *bytes",
    "Plane": "1 id int64, 2 name bytes, 3 lines *Line, 4 event_types *EventEntry, "
    "5 stat_types *StatEntry, 6 stats *Stat",
    "Line": "1 id int64, 2 name bytes, 3 start_ns int64, 4 events *Event, 11 title bytes",
    "Event": "1 type int64, 2 offset_ps int64, 3 duration_ps int64, 4 stats *Stat",
    "EventEntry": "1 key int64, 2 value EventType",
    "EventType": "1 id int64, 2 name bytes, 4 title bytes, 5 stats *Stat",
    "StatEntry": "1 key int64, 2 value StatType",
    "StatType": "1 id int64, 2 name bytes",
    "Stat": "1 type int64, 2 real double, 3 unsigned uint64, 4 signed int64, 5 text bytes, "
    "6 data bytes, 7 reference uint64",
    "Hlo": "1 module Module",
    "Module": "3 computations *Computation",
    "Computation": "2 instructions *Instruction, 5 id int64",
    "Instruction": "1 name bytes, 2 opcode bytes, 3 shape Shape, 7 origin Origin, "
    "15 window Window, 16 convolution ConvolutionAxes, 28 target bytes, 30 dot DotAxes, "
    "35 id int64, 36 operands *int64, 38 calls *int64, 43 backend_config bytes, "
    "50 feature_groups int64, 58 batch_groups int64",
    "Origin": "2 name bytes",
    "Shape": "2 type int64, 3 sizes *int64, 4 members *Shape, 6 is_dynamic *bool",
    "Window": "1 axes *WindowAxis",
    "WindowAxis": "1 size int64, 2 stride int64, 3 padding int64, 5 dilation int64, "
    "6 input_dilation int64",
    "ConvolutionAxes": "7 input_batch int64, 8 input_feature int64, 10 output_feature int64, "
    "11 input_spatial *int64, 12 output_spatial *int64",
    "DotAxes": "1 contracted *int64",
}


class Malformed(Exception):
    """The bytes are no such message."""


def parsed(message: str, data: bytes) -> Any:
    message_class = _classes()[message]
    from google.protobuf.message import DecodeError

    try:
        return message_class.FromString(data)
    except DecodeError:
        raise Malformed from None


@cache
def _classes() -> dict[str, Any]:
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    except ImportError:
        raise Unreadable(
            "is an XLA profile (xplane), and reading one needs the protobuf package. Run "
            "`pip install protobuf` (profmagic's `xla` extra). The *.trace.json.gz file that JAX "
            "writes beside it opens without, but has no memory and fewer shapes."
        ) from None
    file = descriptor_pb2.FileDescriptorProto(name="profmagic/xla.proto", package="profmagic")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field_name, spelled in map(str.split, fields.split(",")):
            field, kind = message.field.add(name=field_name, number=int(number)), spelled.strip("*")
            field.label = field.LABEL_REPEATED if kind != spelled else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".profmagic.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    # A pool of our own cannot clash with the definitions that TensorFlow or JAX have loaded.
    pool: Any = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    factory: Any = message_factory
    class_of = getattr(factory, "GetMessageClass", None) or factory.MessageFactory().GetPrototype
    return {name: class_of(pool.FindMessageTypeByName(f"profmagic.{name}")) for name in _MESSAGES}
