"""What a reader says about a vendor's names, so that the analysis needs to know none of them."""

from __future__ import annotations

from enum import Enum, IntEnum, auto
from typing import NamedTuple


class WorkKind(Enum):
    MATMUL = auto()
    CONVOLUTION = auto()
    ATTENTION = auto()
    RECURRENT = auto()
    ALLOCATION = auto()  # Only fetches memory, for the operator around it.
    VALUE_READ = auto()  # Turns a tensor into a Python number.
    LOADING = auto()  # Makes a batch in the program's own process.
    LOADING_FROM_WORKERS = auto()  # Waits for a batch that other processes make.
    ACCUMULATION = auto()  # Adds to a parameter's gradient, which is its argument.
    NAN_CHECK = auto()  # What autograd's anomaly detection runs on each gradient.
    EAGER_CALL = auto()  # Has a compiler's runtime do one piece of arithmetic.
    EAGER_PRODUCT = auto()  # The same, for a matrix product or a convolution.
    DISPATCH = auto()  # Reads the arguments of a compiled function.
    MANY_TENSORS = auto()  # Updates a whole list of tensors with a few kernels.
    BROADCAST = auto()  # Sends one rank's tensors to the others.
    COMPILED = auto()  # Runs code that a compiler has fused.
    OTHER = auto()


class Category(IntEnum):
    """The kinds of `Profile.kinds()`."""

    MATMUL = 0
    CONVOLUTION = auto()
    ATTENTION = auto()
    RECURRENT = auto()
    NORMALIZATION = auto()
    ELEMENTWISE = auto()
    REDUCTION = auto()
    INDEXING = auto()
    LAYOUT = auto()
    COMMUNICATION = auto()
    OTHER = auto()


class Meaning(NamedTuple):
    """Of an operator's, a label's or a kernel's name.

    `first_operand` is set if the work follows from the arguments. From that position on they are:

    - MATMUL: the left and the right matrix.
    - ATTENTION: query, key and value.
    - CONVOLUTION: data, weight, bias, stride, padding, dilation, whether it is transposed, output
      padding and groups; going backward, also which of the gradients are wanted.

    A backward operator's very first argument is the gradient of the output.
    """

    work: WorkKind = WorkKind.OTHER
    first_operand: int | None = None
    is_backward: bool = False
    framework: str | None = None  # Whose operator it is, such as "torch".
    category: Category = Category.OTHER


class ElementType(NamedTuple):
    name: str  # As NumPy would call it, such as "float16".
    size_bytes: int
