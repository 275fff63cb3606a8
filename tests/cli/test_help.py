"""Every option is documented in `--help` and in docs/commands.md."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from roadseg.cli.app import app

COMMANDS = typer.main.get_command(app).commands
COMMANDS_PAGE = Path(__file__).parents[2] / "docs/commands.md"

pytestmark = pytest.mark.parametrize("command_name", COMMANDS)


def list_option_names(command_name):
    return {name for parameter in COMMANDS[command_name].params for name in parameter.opts if name.startswith("-")}


def test_docs_have_a_row_for_exactly_the_options_of_the_command(command_name):
    section = COMMANDS_PAGE.read_text().split(f"\n## {command_name}\n")[1].split("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (`-.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"`(--?[a-z-]+)", first_cells)) == list_option_names(command_name)


def test_every_parameter_has_help_text(command_name):
    assert [parameter.name for parameter in COMMANDS[command_name].params if not parameter.help] == []


def test_help_ends_with_examples_that_parse(run_command, command_name):
    result = run_command(command_name, "--help")
    assert result.exit_status == 0
    assert f"roadseg {command_name}" in result.stdout.partition("Examples:")[2]
    command = COMMANDS[command_name]
    examples = re.findall(rf"^\$ roadseg {command_name}\b(.*)", command.epilog, re.MULTILINE)
    assert examples
    for arguments in examples:
        command.make_context(command_name, shlex.split(arguments))  # raises for an unknown option or an invalid value
