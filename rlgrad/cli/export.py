"""`rlgrad-export`"""

from rlgrad.cli.common import agent_parser, check_output, exit_codes, path, write_output
from rlgrad.system.text import say
from rlgrad.training.preload import preload_training

_EXAMPLES = "  rlgrad-export runs/pong --onnx pong.onnx\n"


def main() -> None:
    """Write a stored agent as an ONNX model."""
    parser = agent_parser("rlgrad-export", "Write a trained policy as an ONNX model.", _EXAMPLES)
    parser.add_argument("--onnx", type=path, metavar="FILE", required=True, help="the .onnx file")
    about = "for network=set: the items that the model takes, if not as many as in training"
    parser.add_argument("--slots", type=int, metavar="N", help=about)
    args = parser.parse_args()
    with exit_codes():
        check_output("--onnx", args.onnx, (".onnx",))
        preload_training()
        # Imported here, so that --help does not wait for torch.
        from rlgrad.inference.export import describe_model, to_onnx
        from rlgrad.inference.load import load_trained

        trained = load_trained(
            args.run, args.checkpoint, args.trust, builds_env=False, needs_trust=["network"]
        )
        if args.slots is not None:
            trained = trained._replace(agent=trained.agent.with_slots(args.slots))
        model = to_onnx(trained)
        write_output(args.onnx, model.SerializeToString())
        say(f"Wrote {args.onnx} from {trained.file}, step {trained.steps:,}.")
        say(describe_model(model))
