"""Small made-up XLA profiles. Times are microseconds."""

from profmagic._readers.xla.schema import parsed


def event(name, start_us, duration_us, **stats):
    return name, round(start_us * 1e6), round(duration_us * 1e6), stats


def xplane(planes, programs=None, errors=()):
    """`planes` maps a plane's name to its lines, and those a line's name to its events."""
    space = parsed("Space", b"")
    for name, lines in ({"/host:CPU": {}} | planes).items():
        plane = space.planes.add(name=name.encode())
        for number, (title, events) in enumerate(lines.items()):
            line = plane.lines.add(id=number, name=title.encode())
            for label, start_ps, duration_ps, stats in events:
                key = _key(plane.event_types, label)
                made = line.events.add(type=key, offset_ps=start_ps, duration_ps=duration_ps)
                for stat, value in stats.items():
                    given = {"text": value.encode()} if type(value) is str else {"signed": value}
                    made.stats.add(type=_key(plane.stat_types, stat), **given)
    plane = space.planes.add(name=b"/host:metadata")
    for name, program in (programs or {}).items():
        _key(plane.event_types, name)
        plane.event_types[-1].value.stats.add(
            type=_key(plane.stat_types, "Hlo Proto"), data=program
        )
    space.errors.extend(errors)
    return space.SerializeToString()


def _key(entries, name):
    entry = entries.add(key=len(entries) + 1)
    entry.value.name = name.encode()
    return entry.key


def program(name, operands, result, **fields):
    """One custom call on float32 operands."""
    hlo = parsed("Hlo", b"")
    instructions = hlo.module.computations.add(id=1).instructions
    for id, sizes in enumerate(operands):
        shape = {"type": 11, "sizes": sizes}
        instructions.add(name=b"p%d" % id, opcode=b"parameter", id=id, shape=shape)
    instructions.add(
        name=name.encode(),
        opcode=b"custom-call",
        id=len(operands),
        operands=range(len(operands)),
        shape={"type": 13, "members": [{"type": 11, "sizes": result}, {"type": 6, "sizes": [99]}]},
        **fields,
    )
    return hlo.SerializeToString()
