"""Damaged ONNX files. Each is refused at load, gives a clear error when it is run, or runs."""

import contextlib
import functools

import numpy as np
import onnx
from support.onnx_models import EXAMPLES

from lanewise.onnx import InferenceSession, InvalidModelError, UnsupportedModelError

PIECES = [bytes([byte]) for byte in (0, 1, 2, 7, 8, 10, 18, 58, 127, 128, 255)] + [b"\xff" * 9 + b"\x01", b"\x80" * 11]
INTEGERS = [0, 1, 1, 2, 3, 4, 7, -1, -1, -2, -9, 2**50, 2**63 - 1, -(2**63)]
FLOATS = [0.0, 0.5, -1.0, 3.0, 1e30, np.inf, np.nan]
SCHEMAS = sorted({each.name for each in onnx.defs.get_all_schemas() if not each.domain})


@functools.cache
def _stored(build):
    return build().SerializeToString()


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _is_affordable(stored):
    """A valid model may ask for hours, or for all memory. Sizes that nothing could hold are tried."""
    graphs = list(_graphs(onnx.ModelProto.FromString(stored).graph))
    nodes = [node for graph in graphs for node in graph.node]
    numbers = [n for node in nodes for each in node.attribute for n in (each.i, *each.ints)]
    numbers += [n for graph in graphs for tensor in graph.initializer for n in tensor.int64_data]
    most = np.inf if any(node.op_type == "Loop" for node in nodes) else 2**48
    is_endless = any(node.op_type == "Loop" and not "".join(node.input[:1]) for node in nodes)
    return not is_endless and not any(64 < abs(n) < most for n in numbers)


def _try(dice, stored, build):
    try:
        session = InferenceSession(stored)
    except InvalidModelError, UnsupportedModelError:
        return
    session.get_inputs(), session.get_outputs(), session.get_modelmeta()
    if _is_affordable(stored):
        with contextlib.suppress(ValueError, MemoryError):
            try:
                feeds = session.checked(EXAMPLES[build](dice.pick(1, 1, 3, 0)))
            except TypeError:
                return
            for declared, result in zip(session.get_outputs(), session.run(None, feeds), strict=True):
                assert isinstance(result, list) or declared.type == _type_of(result), (declared, result.dtype)


def _type_of(array):
    return f"tensor({onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)).lower()})"


def damaged_bytes(dice):
    stored = bytearray(_stored(build := dice.choice(list(EXAMPLES))))
    if dice.chance(0.3):
        stored = dice.mutated(stored, PIECES)
    else:  # lengths stay right, so that the parser lets more through
        for _ in range(dice.pick(1, 1, 2, 6)):
            place = dice.randrange(len(stored))
            stored[place] = dice.pick(dice.choice(PIECES)[0], stored[place] ^ 1 << dice.randrange(8))
    dice.note(build.__name__)
    _try(dice, bytes(stored), build)


def _new_attribute(dice, name, kind):
    values = {
        "INT": dice.choice(INTEGERS),
        "FLOAT": dice.choice(FLOATS),
        "STRING": dice.pick("SAME_UPPER", "linear", "reflect", "add", "ij->ji", ""),
        "FLOATS": dice.choices(FLOATS, k=dice.randint(1, 4)),
    }
    return onnx.helper.make_attribute(name, values.get(kind, dice.choices(INTEGERS[:8], k=dice.pick(1, 2, 2, 4))))


def _change_node(dice, graph, names):
    node, change = dice.choice(graph.node), dice.pick("operator", "operator", "attribute", "input", "output")
    if change == "operator":
        schema = onnx.defs.get_schema(dice.choice(SCHEMAS))
        count = dice.randint(schema.min_input, min(schema.max_input, schema.min_input + 2))
        node.op_type, node.input[:] = schema.name, [*node.input, *dice.choices(names, k=count)][:count]
        del node.attribute[:]
        for name, each in sorted(schema.attributes.items()):
            if each.required or dice.chance(0.2):
                node.attribute.append(_new_attribute(dice, name, each.type.name))
    elif change == "attribute":
        if attributes := sorted(onnx.defs.get_schema(node.op_type).attributes.items()):
            name, each = dice.choice(attributes)
            node.attribute.append(_new_attribute(dice, name, each.type.name))
    else:
        values = getattr(node, change)
        start = dice.randint(0, len(values))
        values[start : start + 1] = dice.choices([*names, ""], k=dice.pick(0, 1, 1, 1))
    if dice.chance(0.5):  # or a later node would usually refuse its result
        graph.output[0].CopyFrom(onnx.ValueInfoProto(name="".join(node.output[:1])))
    dice.note(onnx.printer.to_text(node))


def _change_tensor(dice, tensor):
    if tensor.int64_data and dice.chance(0.7):
        tensor.int64_data[dice.randrange(len(tensor.int64_data))] = dice.choice(INTEGERS)
    elif dice.chance(0.3):
        tensor.data_type = dice.randrange(28)
    else:
        tensor.dims[:] = dice.pick(tensor.dims[::-1], [*tensor.dims, 1], [1, *tensor.dims], [dice.choice(INTEGERS)])
    dice.note(tensor.name, list(tensor.dims), tensor.data_type, list(tensor.int64_data))


def damaged_graph(dice):
    model = onnx.ModelProto.FromString(_stored(build := dice.choice(list(EXAMPLES))))
    graph = model.graph
    dice.note(build.__name__)
    names = [each.name for each in (*graph.input, *graph.initializer)]
    names += [name for node in graph.node[: dice.randrange(len(graph.node))] for name in node.output]
    for _ in range(dice.pick(1, 1, 1, 2)):
        if dice.chance(0.75):
            _change_node(dice, dice.choice(list(_graphs(graph))), names)
        else:
            _change_tensor(dice, dice.choice(graph.initializer))
    if dice.chance(0.3):
        model.opset_import[0].version = dice.randint(6, onnx.defs.onnx_opset_version())
    _try(dice, model.SerializeToString(), build)


TRIALS = {"bytes": damaged_bytes, "graph": damaged_graph}
