"""On the PYTHONPATH, this stands in for libedgetpu: with its delegate, files run on the optimised CPU kernels."""

from ai_edge_litert import interpreter

real = interpreter.Interpreter


def with_delegate(experimental_delegates, **options):
    assert experimental_delegates == ["libedgetpu.so.1"]
    return real(experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, **options)


interpreter.load_delegate, interpreter.Interpreter = str, with_delegate
