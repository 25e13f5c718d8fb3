"""Writes the man pages and the completions from the commands' own parsers.

usage: generate.py MAN-FOLDER BASH-FILE ZSH-FILE
"""

import sys
from importlib import import_module
from pathlib import Path

from ocishim import __version__
from ocishim.cli import COMMANDS

PARSERS = {name: import_module(f"ocishim.cli.{name}").parser() for name in COMMANDS}
PATHS = ("FILE", "DIR", "PATH")


def roff(text):
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("\n", "\n\\&")


def page(name, summary, sections):
    lines = [f'.TH {name.upper()} 8 "" "ocishim {__version__}"', ".nh", ".ad l"]
    lines += [".SH NAME", f"{name} \\- {summary}"]
    for title, body in sections.items():
        lines += [f'.SH "{title}"', *body]
    return "\n".join([*lines, ""])


def spelled(action):
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    return " ".join([", ".join(action.option_strings), value if action.nargs != 0 else ""]).strip()


def command_page(name, parser):
    usage = " ".join(parser.format_usage().split()[1:])
    options = [[".TP", f".B {roff(spelled(one))}", roff(one.help or "")] for one in parser._actions]
    examples = [roff(line.strip()) for line in parser.epilog.splitlines()[1:]]
    sections = {
        "SYNOPSIS": [roff(usage)],
        "DESCRIPTION": [roff(parser.description)],
        "OPTIONS": [line for lines in options for line in lines],
        "EXAMPLES": [line for example in examples for line in (".PP", example)],
        "SEE ALSO": [".BR ocishim (8)"],
    }
    return page(f"ocishim-{name}", COMMANDS[name], sections)


def main_page():
    entries = [[".TP", f".BR ocishim-{name} (8)", roff(text)] for name, text in COMMANDS.items()]
    sections = {
        "SYNOPSIS": [roff("ocishim COMMAND [OPTION...]")],
        "COMMANDS": [line for lines in entries for line in lines],
        "SEE ALSO": ["The manual is in /usr/share/doc/ocishim."],
    }
    return page("ocishim", "keep container execs off isolated CPUs", sections)


def bash():
    cases = []
    for name, parser in PARSERS.items():
        words = []
        for action in parser._actions:
            words += action.option_strings or action.choices or []
            for flag in action.option_strings if action.nargs != 0 else ():
                cases.append(f'"{name} {flag}") words="{" ".join(action.choices or [])}" ;;')
        cases.append(f'"{name} "*) words="{" ".join(words)}" ;;')
    lines = [
        "_ocishim() {",
        f'\tlocal words="{" ".join(COMMANDS)} version"',
        '\t[ "$COMP_CWORD" = 1 ] || case "${COMP_WORDS[1]} $3" in',
        *(f"\t{case}" for case in [*cases, '*) words="" ;;']),
        "\tesac",
        '\tmapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")',
        "}",
        "complete -o default -F _ocishim ocishim",
    ]
    return "\n".join([*lines, ""])


def zsh_spec(action):
    values = f"({' '.join(action.choices)})" if action.choices else " "
    argument = f":{action.dest}:{'_files' if action.metavar in PATHS else values}"
    if not action.option_strings:
        return f"'{argument}'"
    text = (action.help or "").translate({ord(c): f"\\{c}" for c in "[]:"}).replace("'", "'\\''")
    flag = action.option_strings[-1]
    return f"'{flag}[{text}]'" if action.nargs == 0 else f"'{flag}=[{text}]{argument}'"


def zsh():
    commands = " ".join(f'"{name}:{text}"' for name, text in COMMANDS.items())
    lines = ["#compdef ocishim", "if (( CURRENT == 2 )); then", f"\tlocal commands=({commands})"]
    lines += ["\t_describe command commands", "\treturn", "fi"]
    lines += ["shift words", "(( CURRENT-- ))", "case $words[1] in"]
    for name, parser in PARSERS.items():
        specs = " \\\n\t".join(map(zsh_spec, parser._actions))
        lines.append(f"{name}) _arguments \\\n\t{specs} ;;")
    return "\n".join([*lines, "esac", ""])


def main(man, bash_file, zsh_file):
    texts = {man / f"ocishim-{name}.8": command_page(name, one) for name, one in PARSERS.items()}
    texts |= {man / "ocishim.8": main_page(), bash_file: bash(), zsh_file: zsh()}
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
