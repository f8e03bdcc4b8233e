"""Translation of a traced JAX function to an ONNX graph, primitive by primitive.

Every network is thereby exported from its one definition. The function is traced with a batch size
that is a large prime, by which the batch axis is recognized in each shape. JAX's symbolic shapes
would turn every slice into a gather. Whatever does not depend on the input becomes a constant.
"""

import itertools
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper, numpy_helper

from jaxcnn.errors import JaxcnnError

OPSET_VERSION = 18
INPUT_NAME = "images"
_TRACED_BATCH_SIZE = 10_007
# A value is the name of a tensor in the graph, or a constant.
Value = str | np.ndarray

_ELEMENTWISE_OPERATORS = {
    name: name.capitalize()
    for name in "abs add div erf exp log max min mul neg pow sqrt sub tanh".split()  # noqa: SIM905
} | {
    "copy": "Identity",
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
    "stop_gradient": "Identity",
}
_REDUCTION_OPERATORS = {"reduce_max": "ReduceMax", "reduce_sum": "ReduceSum"}


def _is_static(length: int) -> bool:
    return length % _TRACED_BATCH_SIZE > 0 or not length


class _GraphBuilder:
    """Each method `convert_NAME` translates the primitive NAME, given its parameters."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._names = (f"t{index}" for index in itertools.count())

    def get_name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        is_index_list = isinstance(value, list | tuple)
        array = np.array(value, np.int64) if is_index_list else np.asarray(value)
        self.initializers.append(numpy_helper.from_array(array, next(self._names)))
        return self.initializers[-1].name

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        output = next(self._names)
        input_names = list(map(self.get_name, inputs))
        self.nodes.append(helper.make_node(operator, input_names, [output], **attributes))
        return output

    def translate_jaxpr(self, jaxpr: Any, inputs: Sequence[Value]) -> list[Value]:
        """Translate a closed jaxpr."""
        values = dict(zip(jaxpr.jaxpr.constvars, map(np.asarray, jaxpr.consts), strict=True))
        values |= dict(zip(jaxpr.jaxpr.invars, inputs, strict=True))

        def get_value(atom: Any) -> Value:
            is_literal = isinstance(atom, Literal)
            return np.asarray(atom.val, atom.aval.dtype) if is_literal else values[atom]

        for equation in jaxpr.jaxpr.eqns:
            outputs = self._convert_equation(equation, list(map(get_value, equation.invars)))
            values |= dict(zip(equation.outvars, outputs, strict=True))
        return list(map(get_value, jaxpr.jaxpr.outvars))

    def _convert_equation(self, equation: Any, inputs: list[Value]) -> Sequence[Value]:
        name = equation.primitive.name
        params = equation.params
        if name in ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call"):
            return self.translate_jaxpr(params.get("jaxpr") or params["call_jaxpr"], inputs)
        shape = equation.outvars[0].aval.shape
        is_constant = not any(isinstance(value, str) for value in inputs)
        if is_constant and all(map(_is_static, shape)):
            results = equation.primitive.bind(*inputs, **params)
            return [
                # A PRNG key, which no operation of inference reads, has no NumPy dtype.
                result
                if jax.dtypes.issubdtype(result.dtype, jax.dtypes.prng_key)
                else np.asarray(result)
                for result in (results if equation.primitive.multiple_results else [results])
            ]
        if name in _ELEMENTWISE_OPERATORS:
            return [self.add_node(_ELEMENTWISE_OPERATORS[name], *inputs)]
        if name in _REDUCTION_OPERATORS:
            # One axis at a time keeps the rounding error of a large sum small.
            result = inputs[0]
            for axis in sorted(params["axes"], reverse=True):
                result = self.add_node(_REDUCTION_OPERATORS[name], result, [axis], keepdims=0)
            return [result]
        if name in ("reshape", "squeeze"):
            is_unchanged = equation.invars[0].aval.shape == shape
            return inputs[:1] if is_unchanged else [self._reshape(inputs[0], shape)]
        if not hasattr(self, f"convert_{name}"):
            raise JaxcnnError(f"cannot export the network: the operation {name} is not supported")
        shapes = [atom.aval.shape for atom in equation.invars]
        return [getattr(self, f"convert_{name}")(inputs, shapes, **params)]

    def _reshape(self, x: Value, shape: Sequence[Any]) -> str:
        lengths = [length if _is_static(length) else -1 for length in shape]
        return self.add_node("Reshape", x, lengths)

    def _transpose(self, x: Value, permutation: Sequence[int]) -> Value:
        if isinstance(x, np.ndarray):
            return x.transpose(permutation)
        return self.add_node("Transpose", x, perm=list(map(int, permutation)))

    def convert_transpose(self, inputs: Any, shapes: Any, *, permutation: Any) -> Value:
        return self._transpose(inputs[0], permutation)

    def convert_broadcast_in_dim(
        self, inputs: Any, shapes: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any
    ) -> str:
        lengths = dict(zip(broadcast_dimensions, shapes[0], strict=True))
        x = self._reshape(inputs[0], [lengths.get(axis, 1) for axis in range(len(shape))])
        batch_size = self.add_node("Shape", INPUT_NAME, end=1)
        target_lengths = [[length] if _is_static(length) else batch_size for length in shape]
        return self.add_node("Expand", x, self.add_node("Concat", *target_lengths, axis=0))

    def convert_convert_element_type(
        self, inputs: Any, shapes: Any, *, new_dtype: Any, **_: Any
    ) -> str:
        return self.add_node(
            "Cast", inputs[0], to=helper.np_dtype_to_tensor_dtype(np.dtype(new_dtype))
        )

    def convert_select_n(self, inputs: Any, shapes: Any) -> str:
        condition, if_false, if_true = inputs
        return self.add_node("Where", condition, if_true, if_false)

    def convert_rsqrt(self, inputs: Any, shapes: Any, **_: Any) -> str:
        return self.add_node("Reciprocal", self.add_node("Sqrt", *inputs))

    def convert_square(self, inputs: Any, shapes: Any) -> str:
        return self.add_node("Mul", *inputs, *inputs)

    def convert_integer_pow(self, inputs: Any, shapes: Any, *, y: int) -> str:
        return self.add_node("Pow", *inputs, np.float32(y))

    def convert_atanh(self, inputs: Any, shapes: Any, **_: Any) -> str:
        return self.add_node("Atanh", *inputs)

    def convert_concatenate(self, inputs: Any, shapes: Any, *, dimension: int) -> str:
        # Edge padding also adds empty slices along the batch axis.
        parts = [x for x, shape in zip(inputs, shapes, strict=True) if shape[dimension]]
        return self.add_node("Concat", *parts, axis=dimension)

    def convert_stack(self, inputs: Any, shapes: Any, *, axis: int) -> str:
        return self.add_node(
            "Concat", *(self.add_node("Unsqueeze", x, [axis]) for x in inputs), axis=axis
        )

    def convert_slice(
        self, inputs: Any, shapes: Any, *, start_indices: Any, limit_indices: Any, strides: Any
    ) -> str:
        strides = strides or [1] * len(start_indices)
        bounds = zip(start_indices, limit_indices, strides, itertools.count())
        # Omitting the whole axes lets a runtime infer that the batch size is unchanged.
        slices = [bound for bound in bounds if bound[:3] != (0, shapes[0][bound[3]], 1)]
        if not slices:
            return inputs[0]
        starts, limits, steps, axes = zip(*slices, strict=True)
        return self.add_node("Slice", *inputs, starts, limits, axes, steps)

    def convert_rev(self, inputs: Any, shapes: Any, *, dimensions: Any) -> str:
        count = len(dimensions)
        return self.add_node(
            "Slice", *inputs, [-1] * count, [-(2**62)] * count, dimensions, [-1] * count
        )

    def convert_pad(self, inputs: Any, shapes: Any, *, padding_config: Any) -> str:
        before, after, _ = zip(*padding_config, strict=True)
        return self.add_node("Pad", inputs[0], [*before, *after], inputs[1])

    def convert_dot_general(
        self, inputs: Any, shapes: Any, *, dimension_numbers: Any, **_: Any
    ) -> str:
        contracted_axes, batch_axes = dimension_numbers
        ranks = list(map(len, shapes))
        if not any(batch_axes) and ranks[1] == 2 and contracted_axes == ((ranks[0] - 1,), (0,)):
            return self.add_node("MatMul", *inputs)
        left = list(string.ascii_lowercase[: ranks[0]])
        right = list(string.ascii_lowercase[ranks[0] : sum(ranks)])
        for left_axis, right_axis in [
            *zip(*contracted_axes, strict=True),
            *zip(*batch_axes, strict=True),
        ]:
            right[right_axis] = left[left_axis]
        output = [left[axis] for axis in batch_axes[0]]
        output += [index for index in left + right if (index in left) != (index in right)]
        return self.add_node(
            "Einsum", *inputs, equation=f"{''.join(left)},{''.join(right)}->{''.join(output)}"
        )

    def convert_conv_general_dilated(
        self,
        inputs: Any,
        shapes: Any,
        *,
        window_strides: Any,
        padding: Any,
        lhs_dilation: Any,
        rhs_dilation: Any,
        dimension_numbers: Any,
        feature_group_count: int,
        **_: Any,
    ) -> Value:
        x = self._transpose(inputs[0], dimension_numbers.lhs_spec)
        kernel = self._transpose(inputs[1], dimension_numbers.rhs_spec)
        pads = np.transpose(padding)
        if max(lhs_dilation) > 1:
            assert isinstance(kernel, np.ndarray)
            # A transposed convolution has the flipped kernel, and crops where this one pads.
            pads = np.array(kernel.shape[2:])[None] - 1 - pads
            kernel = kernel.swapaxes(0, 1)[..., ::-1, ::-1]
            y = self.add_node(
                "ConvTranspose", x, kernel, strides=lhs_dilation, pads=pads.ravel().tolist()
            )
        else:
            y = self.add_node(
                "Conv",
                x,
                kernel,
                strides=window_strides,
                pads=pads.ravel().tolist(),
                dilations=rhs_dilation,
                group=feature_group_count,
            )
        return self._transpose(y, np.argsort(dimension_numbers.out_spec).tolist())

    def _pool(
        self,
        operator: str,
        x: Value,
        *,
        window_dimensions: Any,
        window_strides: Any,
        padding: Any,
        **_: Any,
    ) -> Value:
        """Pool a channels-last batch over its two spatial axes."""
        y = self.add_node(
            operator,
            self._transpose(x, (0, 3, 1, 2)),
            kernel_shape=window_dimensions[1:3],
            strides=window_strides[1:3],
            pads=np.transpose(padding[1:3]).ravel().tolist(),
            **({"count_include_pad": 1} if operator == "AveragePool" else {}),
        )
        return self._transpose(y, (0, 2, 3, 1))

    def convert_reduce_window_max(self, inputs: Any, shapes: Any, **params: Any) -> Value:
        return self._pool("MaxPool", inputs[0], **params)

    def convert_reduce_window_sum(self, inputs: Any, shapes: Any, **params: Any) -> Value:
        means = self._pool("AveragePool", inputs[0], **params)
        return self.add_node("Mul", means, np.prod(params["window_dimensions"], dtype=np.float32))


def convert_function(
    function: Callable[[jax.Array], Sequence[jax.Array]],
    image_size: tuple[int, int],
    output_names: Sequence[str],
) -> onnx.ModelProto:
    """Return the model of `function`, which takes any number of RGB images of `image_size`."""
    jaxpr = jax.make_jaxpr(function)(
        jax.ShapeDtypeStruct((_TRACED_BATCH_SIZE, *image_size, 3), np.float32)
    )
    builder = _GraphBuilder()
    for value, name in zip(builder.translate_jaxpr(jaxpr, [INPUT_NAME]), output_names, strict=True):
        builder.nodes.append(helper.make_node("Identity", [builder.get_name(value)], [name]))

    def describe_tensor(name: str, aval: Any) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, onnx.TensorProto.FLOAT, ["batch", *aval.shape[1:]]
        )

    # JAX traces some operations whose results it never uses.
    required_names = set(output_names)
    nodes = []
    for node in reversed(builder.nodes):
        if node.output[0] in required_names:
            required_names.update(node.input)
            nodes.append(node)
    graph = helper.make_graph(
        nodes[::-1],
        "jaxcnn",
        [describe_tensor(INPUT_NAME, jaxpr.in_avals[0])],
        list(map(describe_tensor, output_names, jaxpr.out_avals)),
        [tensor for tensor in builder.initializers if tensor.name in required_names],
    )
    opsets = [helper.make_opsetid("", OPSET_VERSION)]
    ir_version = helper.find_min_ir_version_for(opsets)
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=ir_version, producer_name="jaxcnn"
    )
