"""The three operators, which serve every kind of network."""

import random
from dataclasses import replace

from gpnas.methods.sane.space import Body, Cell, CellSpace


def add_cell(body: Body, space: CellSpace) -> Body:
    """At any place that the rules allow. It copies a cell of its type in the organ, if there is one."""
    (organ,) = random.choices(list(space.organs), [one.odds + 1e-9 for one in space.organs.values()])
    cells = body.strands[organ]
    types = [cell.type for cell in cells]
    places = [
        (at, kind)
        for at in range(len(cells) + 1)
        for kind in space.organs[organ].cells
        if space.allows(organ, [*types[:at], kind, *types[at:]])
    ]
    if not places:
        return body
    at, kind = random.choice(places)
    model = random.choice([cell for cell in cells if cell.type == kind] or [space.new[kind]])
    return body.with_strand(organ, [*cells[:at], replace(model, key=random.getrandbits(32)), *cells[at:]])


def modify_cell(body: Body, space: CellSpace) -> Body:
    """Grow one gene of a cell's core, or add or remove one of its affiliated modules."""
    places = [(organ, at) for organ, cells in body.strands.items() for at in range(len(cells))]
    if not places:
        return body
    organ, at = random.choice(places)
    cells = list(body.strands[organ])
    cell, kind = cells[at], space.types[cells[at].type]
    if not (options := [*kind.growth, *["modules"] * bool(kind.optional)]):
        return body
    (choice,) = random.choices(options, [kind.odds.get(option, 1.0) + 1e-9 for option in options])
    cells[at] = _toggled(cell, space) if choice == "modules" else _grown(cell, choice, kind.growth[choice])
    return body.with_strand(organ, cells)


def swap_organ(first: Body, second: Body) -> tuple[Body, Body]:
    """With one organ it would only swap the parents, so it does nothing."""
    if len(first.strands) < 2:
        return first, second
    organ = random.choice(list(first.strands))
    return first.with_strand(organ, second.strands[organ]), second.with_strand(organ, first.strands[organ])


def _grown(cell: Cell, gene: str, step: float) -> Cell:
    params = tuple(
        (name, type(value)(float(value) + step) if name == gene else value) for name, value in cell.core.params
    )
    return replace(cell, core=cell.core._replace(params=params))


def _toggled(cell: Cell, space: CellSpace) -> Cell:
    """A module that returns takes the place that it has in a new cell; any other goes last."""
    module = random.choice(space.optional[cell.type])
    others = [one for one in cell.modules if one.op != module.op]
    if len(others) < len(cell.modules):
        return replace(cell, modules=tuple(others))
    order = [one.op for one in (*space.new[cell.type].modules, *space.optional[cell.type], *others)]
    return replace(cell, modules=tuple(sorted([*others, module], key=lambda one: order.index(one.op))))
