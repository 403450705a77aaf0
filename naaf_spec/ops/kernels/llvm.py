"""Loops over float32 vectors, compiled for this CPU by llvmlite and run on PyTorch's threads.

A kernel is a Python function that emits code through a `Builder`. It runs once, at the kernel's
first call. Its parameters receive tensors as pointers, and ints and floats as scalars.
"""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
lazy from llvmlite import binding, ir

type Argument = Tensor | int | float
type Operand = Value | int | float

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
"""The number of float32 values in a vector."""


def _binary(integer: str, real: str) -> Callable[[Value, Operand], Value]:
    def emit(left: Value, right: Operand) -> Value:
        builder, operands = left.builder, (left.node, left.coerce(right))
        if isinstance(left.node.type, ir.IntType):
            return Value(builder, getattr(builder.ir, integer)(*operands))
        return Value(builder, getattr(builder.ir, real)(*operands, flags=["contract"]))

    return emit


class Value:
    """An int64, a float32 or a vector in the emitted code. A scalar operand is broadcast."""

    def __init__(self, builder: Builder, node: Any) -> None:
        self.builder, self.node = builder, node

    __add__ = _binary("add", "fadd")
    __sub__ = _binary("sub", "fsub")
    __mul__ = _binary("mul", "fmul")
    __truediv__ = __floordiv__ = _binary("sdiv", "fdiv")

    def __gt__(self, other: Operand) -> Value:
        is_integer = isinstance(self.node.type, ir.IntType)
        compare = self.builder.ir.icmp_signed if is_integer else self.builder.ir.fcmp_ordered
        return Value(self.builder, compare(">", self.node, self.coerce(other)))

    def coerce(self, other: Operand) -> Any:
        """Return the node of `other` in this value's type."""
        if not isinstance(other, Value):
            return self.node.type(other)
        same_type = other.node.type == self.node.type
        return other.node if same_type else self.builder.broadcast(other).node

    def where(self, condition: Value, other: Operand) -> Value:
        """Return this value where `condition` holds, and `other` elsewhere."""
        node = self.builder.ir.select(condition.node, self.node, self.coerce(other))
        return Value(self.builder, node)

    def maximum(self, other: Operand) -> Value:
        return self.where(self > other, other)

    def minimum(self, other: Operand) -> Value:
        bound = Value(self.builder, self.coerce(other))
        return bound.where(self > bound, self)

    def to_float(self) -> Value:
        is_vector = isinstance(self.node.type, ir.VectorType)
        result_type = self.builder.fill(0).node.type if is_vector else ir.FloatType()
        return Value(self.builder, self.builder.ir.sitofp(self.node, result_type))

    def as_int32(self) -> Value:
        """Return the bits of this vector as integers."""
        integers = ir.VectorType(ir.IntType(32), LANES)
        return Value(self.builder, self.builder.ir.bitcast(self.node, integers))

    def round_to_int16(self) -> Value:
        """Return the nearest integers, which adding 1.5 × 2 ** 23 puts into the lowest bits."""
        bits, halves = (self + 1.5 * 2**23).as_int32(), ir.VectorType(ir.IntType(16), LANES)
        return Value(self.builder, self.builder.ir.trunc(bits.node, halves))

    def add_int16_products(self, left: Value, right: Value) -> Value:
        """Add to each int32 lane the inner product of the two int16 in `left`'s and `right`'s."""
        code, wide = self.builder.ir, ir.VectorType(ir.IntType(32), 2 * LANES)
        halves = ir.VectorType(ir.IntType(16), 2 * LANES)
        products = code.mul(*(code.sext(code.bitcast(x.node, halves), wide) for x in (left, right)))
        even, odd = (
            code.shuffle_vector(products, products, self.node.type(list(range(i, 2 * LANES, 2))))
            for i in range(2)
        )
        return Value(self.builder, code.add(self.node, code.add(even, odd)))

    def sqrt(self) -> Value:
        return self.builder.call_intrinsic("sqrt", self.node.type, self.node)

    def sum(self) -> Value:
        """Return the sum of a vector's lanes."""
        scalar = ir.FloatType()
        return self.builder.call_intrinsic("vector.reduce.fadd", scalar, scalar(-0.0), self.node)

    def max(self) -> Value:
        """Return the largest lane of a vector that holds no NaN."""
        return self.builder.call_intrinsic(
            "vector.reduce.fmax", ir.FloatType(), self.node, flags=("nnan", "nsz")
        )

    def shift_to_exponent(self) -> Value:
        """Return the vector whose exponent bits are the lowest bits of this vector."""
        code, bits = self.builder.ir, self.as_int32().node
        shifted = code.shl(bits, bits.type(23))
        return Value(self.builder, code.bitcast(shifted, self.node.type))


class Variable:
    """A value that a loop updates."""

    def __init__(self, initial: Value) -> None:
        self.builder = builder = initial.builder
        with builder.ir.goto_entry_block():
            self.slot = builder.ir.alloca(initial.node.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(self.builder, self.builder.ir.load(self.slot))

    @value.setter
    def value(self, new: Value) -> None:
        self.builder.ir.store(new.node, self.slot)


class Pointer:
    """The address of an element of a float32 or int64 tensor."""

    def __init__(self, builder: Builder, node: Any, element_type: Any) -> None:
        self.builder, self.node, self.element_type = builder, node, element_type

    def __add__(self, offset: Operand) -> Pointer:
        index = offset.node if isinstance(offset, Value) else ir.IntType(64)(offset)
        node = self.builder.ir.gep(self.node, [index], source_etype=self.element_type)
        return Pointer(self.builder, node, self.element_type)

    def __getitem__(self, index: Operand) -> Value:
        return Value(self.builder, self.builder.ir.load((self + index).node, typ=self.element_type))

    def __setitem__(self, index: Operand, value: Value) -> None:
        """Store a scalar or a whole vector."""
        self.builder.ir.store(value.node, (self + index).node, align=4)

    def load(self, index: Operand, mask: Value | None = None) -> Value:
        """Load a vector. Lanes outside `mask` are not read, and are 0."""
        builder, address = self.builder, (self + index).node
        vector = builder.fill(0).node
        if mask is None:
            return Value(builder, builder.ir.load(address, typ=vector.type, align=4))
        return builder.call_intrinsic("masked.load", vector.type, address, mask.node, vector)

    def prefetch(self, index: Operand) -> None:
        """Start to read an element into the cache. The address may be out of bounds."""
        read, locality, data_cache = map(ir.IntType(32), (0, 3, 1))
        address = (self + index).node
        self.builder.call_intrinsic("prefetch", ir.VoidType(), address, read, locality, data_cache)


class Builder:
    """Emits the body of one function."""

    def __init__(self, function: Any) -> None:
        self.ir = ir.IRBuilder(function.append_basic_block())

    def fill(self, number: float) -> Value:
        """Return the vector with `number` in every lane."""
        return Value(self, ir.VectorType(ir.FloatType(), LANES)(float(number)))

    def constant(self, number: float) -> Value:
        return Value(self, (ir.IntType(64) if isinstance(number, int) else ir.FloatType())(number))

    def broadcast(self, scalar: Value) -> Value:
        vector_type, index_type = ir.VectorType(scalar.node.type, LANES), ir.IntType(32)
        first = self.ir.insert_element(vector_type(None), scalar.node, index_type(0))
        indices = ir.VectorType(index_type, LANES)(None)
        return Value(self, self.ir.shuffle_vector(first, first, indices))

    def mask_first(self, count: Value) -> Value:
        """Return the mask of the first `count` lanes."""
        lanes = ir.VectorType(ir.IntType(32), LANES)(list(range(LANES)))
        counts = self.broadcast(Value(self, self.ir.trunc(count.node, ir.IntType(32))))
        return Value(self, self.ir.icmp_signed("<", lanes, counts.node))

    def loop(self, start: Operand, stop: Value, step: Operand = 1) -> Iterator[Value]:
        """Emit a loop like `range`. The body of the caller's `for` statement is its body."""
        index = Variable(start if isinstance(start, Value) else self.constant(start))
        test, body, end = (self.ir.append_basic_block() for _ in range(3))
        self.ir.branch(test)
        self.ir.position_at_end(test)
        self.ir.cbranch((stop > index.value).node, body, end)
        self.ir.position_at_end(body)
        yield index.value
        index.value += step
        self.ir.branch(test)
        self.ir.position_at_end(end)

    def call_intrinsic(
        self, name: str, result_type: Any, *nodes: Any, flags: tuple[str, ...] = ("reassoc",)
    ) -> Value:
        """Call `llvm.NAME`. LLVM replaces the suffix, which only keeps overloads apart."""
        module, signature = self.ir.module, ir.FunctionType(result_type, [x.type for x in nodes])
        name = f"llvm.{name}.{'v' if isinstance(result_type, ir.VectorType) else 's'}"
        function = module.globals.get(name) or ir.Function(module, signature, name)
        is_arithmetic = isinstance(result_type, ir.FloatType)
        return Value(self, self.ir.call(function, nodes, fastmath=flags if is_arithmetic else ()))


def run_kernel(kernel: Callable[..., None], task_count: int, *arguments: Argument) -> None:
    """Run `kernel(builder, task, *arguments)` in parallel for each task below `task_count`.

    Tensors must be contiguous, on the CPU, and of type float32 or int64.
    """
    types: list[Any] = [getattr(x, "dtype", type(x)) for x in arguments]
    values = [x if isinstance(x, (int, float)) else x.data_ptr() for x in arguments]
    address, layout, _engine = _compile_kernel(kernel, *types)
    if _load_parallel_for()(0, task_count, 1, address, layout.pack(*values)):
        raise RuntimeError(f"PyTorch's thread pool failed to run {kernel.__name__}.")


@functools.cache
def _compile_kernel(kernel: Callable[..., None], *types: Any) -> tuple[int, struct.Struct, Any]:
    """Return the address of `void(begin, end, arguments)`, the arguments' layout, and its owner."""
    int64, float32, pointer = ir.IntType(64), ir.FloatType(), ir.PointerType()
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [int64, int64, pointer]), "run")
    builder = Builder(function)
    begin, end, packed = function.args
    parameters: list[Value | Pointer] = []
    for index, kind in enumerate(types):
        slot = (Pointer(builder, packed, int64) + index).node
        if kind in (int, float):
            node = builder.ir.load(slot, typ=int64 if kind is int else float32)
            parameters.append(Value(builder, node))
        else:
            element_type = {torch.float32: float32, torch.int64: int64}[kind]
            parameters.append(Pointer(builder, builder.ir.load(slot, typ=pointer), element_type))
    for task in builder.loop(Value(builder, begin), Value(builder, end)):
        kernel(builder, task, *parameters)
    builder.ir.ret_void()

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    parsed = binding.parse_assembly(str(module))
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_loop_rotate_pass()
    passes.run(parsed, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    layout = struct.Struct("".join("f4x" if kind is float else "q" for kind in types))
    return engine.get_function_address("run"), layout, engine


@functools.cache
def _load_parallel_for() -> Callable[..., int]:
    """Return `torch_parallel_for` of PyTorch's stable C interface."""
    libraries = Path(torch.__file__).with_name("lib").glob("*torch_cpu.*")
    path = next(path for path in libraries if path.suffix in {".so", ".dylib", ".dll"})
    function = ctypes.CDLL(str(path)).torch_parallel_for
    function.argtypes = [*[ctypes.c_int64] * 3, ctypes.c_void_p, ctypes.c_char_p]
    return function
