"""Tab completion: Hydra's own, taught rlgrad's short forms, lists of values and `--config-dir`."""

import io
import os
from contextlib import redirect_stdout, suppress

from rlgrad.errors import InputError
from rlgrad.frontend.arguments import Command, is_swept, read_command
from rlgrad.frontend.compose import launch
from rlgrad.frontend.errors import plain_errors
from rlgrad.frontend.sweep_values import with_choices_listed
from rlgrad.system.text import say


def complete(shell: str) -> None:
    """Print what may follow the line in `COMP_LINE`. A faulty line gets nothing."""
    line = os.environ.get("COMP_LINE", "")
    _, *words = line.split() or [""]
    word = "" if line.endswith(" ") or not words else words.pop()
    key, equals, values = word.partition("=")
    listed, comma, last = values.rpartition(",")
    output = io.StringIO()
    with suppress(InputError), plain_errors():
        command = read_command(with_choices_listed(words))
        earlier = [text for text in command.choices if not is_swept(text)]
        os.environ["COMP_LINE"] = " ".join(["rlgrad-train", *earlier, key + equals + last])
        with redirect_stdout(output):
            launch(Command(["-sc", f"query={shell}"], command.folder), lambda _: None)
    os.environ["COMP_LINE"] = line
    offers = []
    for offer in output.getvalue().split():
        value = offer.removeprefix(key + equals)
        if not (comma and value in listed.split(",")):
            offers.append(f"{key}={listed},{value}" if comma else offer)
    say(("\n" if shell == "fish" else " ").join(offers))
