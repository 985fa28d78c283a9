"""Running a program saved by `torch.export.save`, without trusting the file.

`torch.export.load` unpickles weights, constants and sample inputs, and evaluates text from the file. This
reader takes only the JSON graph and the raw tensor bytes, and calls only tensor operations.
"""

import json
import operator
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from infobound.errors import DataError
from infobound.runtime.output import PathLike

SCHEMA = 8
GRAPH = "models/model.json"
TRUSTED_ROUTE = "If you trust the file, load it with torch.export.load and pass the program to ib.audit."

PINS_DEVICE = "torch.ops.aten._assert_tensor_metadata.default"
NO_GRAD = "torch.ops.higher_order.wrap_with_set_grad_enabled"

Step = tuple[
    Callable[..., Any], list[dict[str, Any]], list[dict[str, Any]]
]  # An operation, its inputs and outputs.

DTYPES = {
    1: torch.uint8, 2: torch.int8, 3: torch.int16, 4: torch.int32, 5: torch.int64, 6: torch.float16,
    7: torch.float32, 8: torch.float64, 12: torch.bool, 13: torch.bfloat16,
}  # fmt: skip
MEMORY_FORMATS = {1: torch.contiguous_format, 2: torch.channels_last, 4: torch.preserve_format}
SIZE_ARITHMETIC = {
    f"_operator.{name}": getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "eq", "ne", "lt", "le", "gt", "ge")
}
# Allowed beside the operations that torch tags as core or pointwise.
LAYERS = """
    _assert_scalar _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d _weight_norm adaptive_avg_pool1d adaptive_avg_pool2d
    adaptive_max_pool1d adaptive_max_pool2d affine_grid_generator alpha_dropout arange argsort baddbmm
    batch_norm cdist channel_shuffle chunk concat contiguous conv1d conv2d conv3d conv_transpose1d
    conv_transpose2d cosine_similarity detach dot dropout einsum expand_as eye feature_dropout fill flatten
    floor_divide full_like glu grid_sampler group_norm gru gru_cell hardswish im2col instance_norm layer_norm
    lift_fresh_copy linalg_householder_product linalg_norm linalg_vector_norm linear linspace log_sigmoid
    log_softmax logsumexp lstm lstm_cell mH mT masked_fill matmul matrix_exp max max_pool1d max_pool2d
    max_pool3d mean meshgrid min movedim mv narrow new_empty new_full new_ones new_zeros norm norm_except_dim
    numpy_T one_hot ones ones_like outer pad pixel_shuffle pixel_unshuffle prelu relu6 repeat_interleave
    reshape reshape_as rms_norm rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell roll
    scaled_dot_product_attention softmax split squeeze stack std sum swapaxes t tile to transpose tril triu
    type_as unbind unflatten unfold upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d var var_mean vdot view_as
    where zero zeros zeros_like
"""


def is_exported(path: PathLike) -> bool:
    if not (Path(path).is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith((GRAPH, "serialized_exported_program.json")) for name in archive.namelist())


def _operation(target: str) -> Callable[..., Any]:
    if target in SIZE_ARITHMETIC:
        return lambda **operands: SIZE_ARITHMETIC[target](*operands.values())
    *space, name, overload = target.split(".")
    if space == ["torch", "ops", "aten"]:
        pure = name if name.endswith("__") else name.removesuffix("_")  # In place is as safe as the original.
        tags = getattr(getattr(getattr(torch.ops.aten, pure, None), overload, None), "tags", ())
        if pure in LAYERS.split() or torch.Tag.core in tags or torch.Tag.pointwise in tags:
            return getattr(getattr(torch.ops.aten, name), overload)
    raise DataError(f"The program calls {target}, which is not run from a file. {TRUSTED_ROUTE}")


def _argument(argument: dict[str, Any], values: dict[str, Any], device: torch.device) -> Any:
    ((kind, content),) = argument.items()
    match kind:
        case "as_tensor":
            return values[content["name"]]
        case "as_tensors":
            return [values[entry["name"]] for entry in content]
        case "as_name":
            return values[content]
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
            return _argument(content, values, device)
        case "as_sym_ints" | "as_optional_tensors":
            return [_argument(entry, values, device) for entry in content]
        case "as_float":
            return float(content)  # Infinity is stored as text.
        case "as_int" | "as_ints" | "as_floats" | "as_bool" | "as_bools" | "as_string":
            return content
        case "as_scalar_type":
            return DTYPES[content]
        case "as_memory_format":
            return MEMORY_FORMATS[content]
        case "as_layout":
            return torch.strided
        case "as_device":
            return device
        case "as_none":
            return None
    raise DataError(f"The program has an argument of the kind {kind}, which is not read. {TRUSTED_ROUTE}")


def _store(output: dict[str, Any], result: Any, values: dict[str, Any]) -> None:
    ((kind, content),) = output.items()
    if kind == "as_tensors":
        values.update(zip((entry["name"] for entry in content), result, strict=True))
    elif kind != "as_none":
        values[content.get("name") or content["as_name"]] = result


def _tensor(archive: zipfile.ZipFile, folder: str, entry: dict[str, Any]) -> Tensor:
    if entry["use_pickle"]:
        raise DataError(f"The program holds a pickled object, which is not loaded. {TRUSTED_ROUTE}")
    meta, content = entry["tensor_meta"], bytearray(archive.read(f"{folder}/{entry['path_name']}"))
    dtype = DTYPES[meta["dtype"]]
    flat = torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)
    sizes, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
    return flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"]).clone()


class _Graph(nn.Module):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__()
        root = archive.namelist()[0].split("/")[0]
        if f"{root}/data/weights/model_weights_config.json" not in archive.namelist():
            raise DataError(
                f"An older torch pickled this program's weights. Export it again. {TRUSTED_ROUTE}"
            )
        program = json.loads(archive.read(f"{root}/{GRAPH}"))
        if program["schema_version"]["major"] != SCHEMA:
            raise DataError(
                f"The program has the unknown schema {program['schema_version']}. {TRUSTED_ROUTE}"
            )
        stored: dict[str, Tensor] = {}
        for kind in ("weights", "constants"):
            folder = f"{root}/data/{kind}"
            entries = json.loads(archive.read(f"{folder}/model_{kind}_config.json"))["config"]
            stored |= {name: _tensor(archive, folder, entry) for name, entry in entries.items()}

        graph, signature = program["graph_module"]["graph"], program["graph_module"]["signature"]
        self.names: list[str] = []
        inputs = []
        for spec in signature["input_specs"]:
            ((kind, entry),) = spec.items()
            if kind == "user_input":
                inputs.append(entry["arg"]["as_tensor"]["name"])
            else:
                self.register_buffer(f"tensor{len(self.names)}", stored[entry[f"{kind}_name"]])
                self.names.append(entry["arg"]["name"])
        outputs = [spec["user_output"]["arg"] for spec in signature["output_specs"] if "user_output" in spec]
        if len(inputs) != 1 or len(outputs) != 1:
            raise DataError("The program must take one batch of inputs and return one tensor of logits.")
        self.input, self.output = inputs[0], outputs[0]
        self.sizes = [size.get("as_int") for size in graph["tensor_values"][self.input]["sizes"]]
        self.steps = _steps(graph)

    def forward(self, x: Tensor) -> Tensor:
        values = dict(zip(self.names, self._buffers.values(), strict=True)) | {self.input: x}
        _run(self.steps, values, x.device)
        return _argument(self.output, values, x.device)


def _steps(graph: dict[str, Any]) -> list[Step]:
    nodes = [node for node in graph["nodes"] if node["target"] != PINS_DEVICE]
    _refuse_training_mode(
        {entry["name"]: entry["arg"].get("as_bool") for entry in node["inputs"]} for node in nodes
    )
    return [
        _block(node)
        if node["target"] == NO_GRAD
        else (_operation(node["target"]), node["inputs"], node["outputs"])
        for node in nodes
    ]


def _block(node: dict[str, Any]) -> Step:
    """A `no_grad` block, which runs with gradients all the same: they only help the attacks."""
    _, body, *operands = (entry["arg"] for entry in node["inputs"])
    graph = body["as_graph"]["graph"]
    steps = _steps(graph)

    def run(device: torch.device, **given: Any) -> Any:
        values: dict[str, Any] = {}
        for place, value in zip(graph["inputs"], given.values(), strict=True):
            _store(place, value, values)
        _run(steps, values, device)
        results = [_argument(output, values, device) for output in graph["outputs"]]
        return results[0] if len(results) == 1 and "as_tensors" not in node["outputs"][0] else results

    inputs = [{"name": f"operand{place}", "arg": operand} for place, operand in enumerate(operands)]
    return run, [{"name": "device", "arg": {"as_device": None}}, *inputs], node["outputs"]


def _run(steps: list[Step], values: dict[str, Any], device: torch.device) -> None:
    for operation, inputs, outputs in steps:
        result = operation(**{entry["name"]: _argument(entry["arg"], values, device) for entry in inputs})
        for output, part in zip(outputs, result if len(outputs) > 1 else [result], strict=False):
            _store(output, part, values)


def _refuse_training_mode(calls: Any) -> None:
    if any(arguments.get("training") or arguments.get("train") for arguments in calls):
        raise DataError("The program was exported in training mode. Export it again after model.eval().")


class Program(nn.Module):
    """An exported program on batches of any size. `sizes` is its input's shape, None where it is free."""

    def __init__(self, graph: nn.Module, sizes: list[int | None]) -> None:
        super().__init__()
        self.graph, self.rows = graph, sizes[0]
        self.input_shape = None if None in sizes[1:] else tuple(sizes[1:])

    def forward(self, x: Tensor) -> Tensor:
        rows = self.rows or max(len(x), 2)  # Torch traces a free size as at least 2.
        padded = torch.cat([x, x[:1].expand(-len(x) % rows, *x.shape[1:])])
        return torch.cat([self.graph(batch) for batch in padded.split(rows)])[: len(x)]


def load_program(path: PathLike) -> Program:
    try:
        with zipfile.ZipFile(path) as archive:
            graph = _Graph(archive)
    except DataError:
        raise
    except (zipfile.BadZipFile, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise DataError(
            f"{path} cannot be read as an exported program ({error!r}). {TRUSTED_ROUTE}"
        ) from error
    return Program(graph, graph.sizes)


def adopt_program(program: torch.export.ExportedProgram) -> Program:
    """Wrap a program that the caller has already built or loaded."""
    calls = (node for node in program.graph.nodes if hasattr(node.target, "_schema"))
    _refuse_training_mode(
        {
            entry.name: value is True
            for entry, value in zip(node.target._schema.arguments, node.args, strict=False)
        }
        for node in calls
    )
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    sizes = [size if isinstance(size, int) else None for size in inputs[0].meta["val"].shape]
    return Program(program.module(), sizes)
