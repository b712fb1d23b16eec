"""One operator, as PyTorch computes it, through `torch.compile` and as an ONNX file."""

import tempfile
import warnings
from pathlib import Path

import torch

import lanewise as lw
from benchmarks import model_peers
from benchmarks.contest import Contestant, Peer, UnsupportedError
from benchmarks.pytorch import as_array
from lanewise.cli.workloads import Workload
from lanewise.onnx import InferenceSession, UnsupportedModelError


class _Operator(torch.nn.Module):
    """Takes the first operands as arguments, and holds the other tensors as parameters."""

    def __init__(self, eager: Peer, workload: Workload) -> None:
        super().__init__()
        self.form = eager.contestants(workload)[-1]
        count = 1 if workload.recipe.layer else len(workload.recipe.operands)
        call = self.form.call
        self.function, self.options, self.inputs, rest = call.func, call.keywords, call.args[:count], call.args[count:]
        self.rest = [torch.nn.Parameter(each) if torch.is_tensor(each) else each for each in rest]
        self.weights = torch.nn.ParameterList(filter(torch.is_tensor, self.rest))

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs, *self.rest, **self.options)

    def like_eager(self, contestant: Contestant) -> Contestant:
        """A recurrent network's outputs are only a part of the answer."""
        if self.form.part == slice(None):
            return contestant
        return contestant._replace(result=lambda: contestant.result().ravel(), part=self.form.part)


def compiled(eager: Peer, workload: Workload) -> list[Contestant]:
    """Ours, and then PyTorch's own kernels behind the same guards."""
    module = _Operator(eager, workload)
    torch.compiler.reset()

    def contestant(backend: str) -> Contestant:
        function = torch.compile(module, backend=backend)
        return module.like_eager(
            Contestant(backend, call := lambda: function(*module.inputs), lambda: as_array(call()))
        )

    return [contestant("lanewise"), contestant("eager")]


def exported(eager: Peer, workload: Workload) -> list[Contestant]:
    """Ours, and then ONNX Runtime and OpenVINO."""
    module, threads = _Operator(eager, workload).eval(), lw.get_num_threads()
    feeds = {f"x{place}": tensor.contiguous().numpy() for place, tensor in enumerate(module.inputs)}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "operator.onnx")
        try:
            torch.onnx.export(module, module.inputs, path, input_names=list(feeds), opset_version=20, dynamo=False)
            session = InferenceSession(path)
        except (torch.onnx.OnnxExporterError, UnsupportedModelError) as refusal:
            raise UnsupportedError(str(refusal).splitlines()[0]) from None
        ours = Contestant.returning_result("lanewise", lambda: session.run(None, feeds)[0])
        theirs = model_peers.onnx_runtime(path, feeds, threads), model_peers.openvino(path, feeds, threads, "f32")
    return list(map(module.like_eager, (ours, *theirs)))
