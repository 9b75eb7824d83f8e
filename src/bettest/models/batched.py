"""Evaluating a model's PyTensor graph for thousands of prior draws at once, with NumPy.

PyMC's forward sampler compiles the graph, and then calls it once a draw. That takes seconds for
every new model, and `calibrate` tries about ten. Here each operation runs once, on arrays with a
leading axis of draws, and nothing is compiled. Import this late: PyTensor is slow to load.
"""

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pytensor
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph import Apply, Constant, Variable, rewrite_graph, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType, tensor
from pytensor.tensor.basic import Alloc, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, SpecifyShape

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "xtensor module is experimental")
    from pytensor.xtensor.basic import XOp, XTypeCastOp

# Operations that change the type or the name of their first input, and not its numbers.
_PASS_THROUGH = (ViewOp, SpecifyShape, ScalarFromTensor, TensorFromScalar, XTypeCastOp)


class Value(NamedTuple):
    """What a variable of the graph comes to. If it `varies`, its first axis is the draws."""

    array: Any
    varies: bool


# Stands for the graph's own random generators, which are left as they were.
_NO_VALUE = Value(None, False)


class BatchSampler:
    """One batch of prior draws.

    Each random variable has a stream of its own, so under one seed a change to one prior's
    parameters leaves the draws of the others as they were (common random numbers).
    """

    def __init__(self, draws: int, seed: Sequence[int], held: Mapping[Variable, Any]) -> None:
        """`held` gives variables a value of their own in place of their draws."""
        self._draws = draws
        self._streams = np.random.default_rng(seed)
        self._known: dict[Variable, Value] = {
            variable: Value(np.asarray(value, variable.dtype), False)
            for variable, value in held.items()
        }
        self.width = 1  # the most numbers a draw that any step has needed

    def sample(self, variable: Variable) -> Any:
        """The variable's draws, as (draws, *its shape)."""
        (value,) = self._evaluate([variable], self._known)
        shape = (self._draws, *np.shape(value.array))
        return value.array if value.varies else np.broadcast_to(value.array, shape)

    def _evaluate(self, outputs: Sequence[Variable], known: dict[Variable, Value]) -> list[Value]:
        def value_of(variable: Variable) -> Value:
            if variable in known:
                return known[variable]
            if isinstance(variable.type, RandomType):
                return _NO_VALUE
            is_constant = isinstance(variable, Constant)
            return Value(variable.data if is_constant else variable.get_value(borrow=True), False)

        for node in list(toposort(outputs, blockers=list(known))):
            results = self._apply(node, [value_of(variable) for variable in node.inputs])
            for variable, result in zip(node.outputs, results, strict=True):
                if result.varies:
                    self.width = max(self.width, result.array.size // self._draws)
                known[variable] = result
        return [value_of(output) for output in outputs]

    def _apply(self, node: Apply, inputs: list[Value]) -> list[Value]:
        op = node.op
        if isinstance(op, _PASS_THROUGH):
            return inputs[:1]
        if isinstance(op, XOp):
            return self._with_named_dimensions(node, inputs)
        if isinstance(op, RandomVariable):
            return [_NO_VALUE, self._draw(node, inputs)]
        if isinstance(op, OpFromGraph) and not _has_loop(op):
            # Truncated, Mixture, ZeroSumNormal and the like are small graphs of simpler variables.
            return self._evaluate(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
        # IfElse goes by its name, as its module differs between versions of PyTensor.
        if isinstance(op, OpFromGraph | Scan) or type(op).__name__ == "IfElse":
            return self._draw_by_draw(node, inputs)
        if isinstance(op, CheckAndRaise):
            if not all(np.all(condition.array) for condition in inputs[1:]):
                raise ValueError(op.msg)
            return inputs[:1]
        if not any(value.varies for value in inputs):
            return [Value(array, False) for array in _perform(node, [v.array for v in inputs])]
        if isinstance(op, Shape):
            return [Value(np.array(inputs[0].array.shape[1:], dtype=np.int64), False)]
        if isinstance(op, Alloc):
            return [Value(_broadcast(inputs[0].array, [size.array for size in inputs[1:]]), True)]
        if isinstance(op, Elemwise):
            types = tuple(variable.type for variable in node.inputs)
            batched = _elementwise_on_batches(op, types, tuple(value.varies for value in inputs))
            arrays = [_with_axis_of_draws(value) for value in inputs]
            return [Value(array, True) for array in _perform(batched, arrays)]
        return self._vectorized(node, inputs)

    def _draw(self, node: Apply, inputs: list[Value]) -> Value:
        _, size, *parameters = inputs
        arrays = [_with_axis_of_draws(value) for value in parameters]
        shape = size.array
        if shape is None:
            cores = zip(arrays, node.op.ndims_params, strict=True)
            shape = np.broadcast_shapes(*(a.shape[1 : a.ndim - core] for a, core in cores))
        (stream,) = self._streams.spawn(1)
        draws = node.op.rng_fn(stream, *arrays, (self._draws, *map(int, shape)))
        return Value(np.asarray(draws, node.outputs[1].dtype), True)

    def _vectorized(self, node: Apply, inputs: list[Value]) -> list[Value]:
        """Apply PyTensor's own rule for running an operation on a batch."""
        single = _with_new_inputs(node, inputs)
        batches, known = {}, {}
        for variable, value in zip(single.inputs, inputs, strict=True):
            if value.varies:
                batches[variable] = tensor(dtype=variable.dtype, shape=(None, *variable.type.shape))
                known[batches[variable]] = Value(value.array, False)
        outputs = vectorize_graph(single.outputs, batches)
        if any(_has_no_batch_rule(step.op) for step in toposort(outputs)):
            return self._draw_by_draw(node, inputs)
        return [Value(value.array, True) for value in self._evaluate(outputs, known)]

    def _with_named_dimensions(self, node: Apply, inputs: list[Value]) -> list[Value]:
        """An operation of `pymc.dims`, whose one result PyTensor rewrites in ordinary tensors."""
        placeholders = [variable.type() for variable in node.inputs]
        single = node.op.make_node(*placeholders)
        lowered = rewrite_graph(single.outputs[-1].values, include=["lower_xtensor"])
        results = self._evaluate([lowered], dict(zip(placeholders, inputs, strict=True)))
        return [_NO_VALUE] * (len(node.outputs) - 1) + results

    def _draw_by_draw(self, node: Apply, inputs: list[Value]) -> list[Value]:
        """The slow way, for an operation that cannot take a batch, such as a loop."""
        single = node.op.make_node(*(variable.type() for variable in node.inputs))
        call = pytensor.function(single.inputs, single.outputs, mode="FAST_COMPILE")
        (stream,) = self._streams.spawn(1)
        columns = [
            stream.spawn(self._draws)
            if isinstance(variable.type, RandomType)
            else (value.array if value.varies else [value.array] * self._draws)
            for variable, value in zip(node.inputs, inputs, strict=True)
        ]
        results = zip(*(call(*row) for row in zip(*columns, strict=True)), strict=True)
        return [
            _NO_VALUE if isinstance(variable.type, RandomType) else Value(np.array(r), True)
            for variable, r in zip(node.outputs, results, strict=True)
        ]


@lru_cache(maxsize=512)
def _elementwise_on_batches(
    op: Elemwise, types: tuple[TensorType, ...], varies: tuple[bool, ...]
) -> Apply:
    """Most steps are elementwise and alike, and building a node costs more than running it."""
    shapes = [(None if many else 1, *one.shape) for one, many in zip(types, varies, strict=True)]
    return op.make_node(*(one.clone(shape=at)() for one, at in zip(types, shapes, strict=True)))


def _with_axis_of_draws(value: Value) -> Any:
    return value.array if value.varies else np.asarray(value.array)[None]


def _broadcast(draws: Any, shape: list[Any]) -> Any:
    new_axes = tuple(range(1, 2 + len(shape) - draws.ndim))
    return np.broadcast_to(np.expand_dims(draws, new_axes), (len(draws), *map(int, shape)))


def _has_loop(op: OpFromGraph) -> bool:
    return any(isinstance(node.op, Scan) for node in toposort(op.inner_outputs))


def _has_no_batch_rule(op: object) -> bool:
    return isinstance(op, Blockwise) and not (op.gufunc_spec or hasattr(op.core_op, "gufunc_spec"))


def _with_new_inputs(node: Apply, inputs: list[Value]) -> Apply:
    """The operation on its own, with constants for what is the same in every draw."""
    return node.op.make_node(
        *[
            variable.type() if value.varies else variable.type.make_constant(value.array)
            for variable, value in zip(node.inputs, inputs, strict=True)
        ]
    )


def _perform(node: Apply, arrays: list[Any]) -> list[Any]:
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, arrays, cells)
    return [cell[0] for cell in cells]
