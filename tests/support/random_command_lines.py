"""Random command lines, and a directory in which bash can find only stand-in programs that record their arguments."""

import re
import shutil
import subprocess

PROGRAMS = ("alpha", "beta", "other")
BASH = shutil.which("bash")

_COMMANDS = ["alpha", "alpha", "alpha -x", "beta run", "beta run", "beta stop", "other", "al'ph'a", '"beta" r\\un']
_ARGUMENTS = [
    "a", "-v", "'b c'", '"d e"', "'; other'", '"| other"', "\\;", "other", "*", "{a,b}", "~", "a=b", "2>&1", ">&2",
    ">@", "'$(other)'", '"\\$(other)"', '"a$"', "'\nother'", "# other", "a#b", "\\\n", "''", "é",
]  # fmt: skip
_SEPARATORS = ["; ", ";", " && ", " || ", " | ", "|", " & ", "\n", " |& ", " &&\n"]
_WRAPPERS = [
    "({})", "( {} )", "{{ {}; }}", "if {}; then alpha; fi", "! {}", "alpha $({})", "alpha `{}`", 'alpha "$({})"',
    "alpha <({})", "x=$({})", "time {}", "command {}", "x=1 {}", "alpha <<E\n$({})\nE\n", "alpha <<E\n`{}`\nE\n",
    "alpha ${{x:-$({})}}", "for x in a; do {}; done", "case a in a) {};; esac", "alpha <<<$({})",
]  # fmt: skip
_MUTATIONS = [
    *" \t\n\r\v\\'\"`$#;&|()<>{}[]!=*~-\xa0\u2028", "\\\n", "\n\\", " \\\n", "other", " other", "\nother", "$(other)",
    "`other`", ">file", " >file", " 2>file", "<<E", "$x", "${x}", "$'\\n'", "((", "))", "&>", ">&", "x=1 ", " {x}>&1",
]  # fmt: skip


def generate_command_line(generator):
    """Mostly plain commands, some nested in another construct, and some damaged at random offsets.

    `@` stands for /dev/null, and is replaced only where it is intact, so that no line names another absolute path.
    """
    line = ""
    for index in range(generator.randint(1, 3)):
        command = " ".join([generator.choice(_COMMANDS), *generator.choices(_ARGUMENTS, k=generator.randint(0, 2))])
        if generator.random() < 0.2:
            command = generator.choice(_WRAPPERS).format(command)
        line += (generator.choice(_SEPARATORS) if index else "") + command
    for _ in range(generator.choice([0, 1, 1, 2, 3])):
        offset = generator.randint(0, len(line))
        line = line[:offset] + generator.choice(_MUTATIONS) + line[offset:]
    return line.replace("@", "/dev/null") if "@" not in re.sub(r" >@(?= |$)", "", line) else line


class StandInShell:
    def __init__(self, directory):
        self.workspace, self._programs, self._log = directory / "workspace", directory / "programs", directory / "log"
        self.workspace.mkdir()
        self._programs.mkdir()
        for name in PROGRAMS:
            (self._programs / name).write_text(f"#!/bin/sh\nprintf '%s\\0' \"{name} $1\" >> '{self._log}'\n")
            (self._programs / name).chmod(0o755)

    def run_line(self, line):
        """The program and first argument of each stand-in that `line` ran, and bash's error output."""
        self._log.write_text("")
        env = {"PATH": str(self._programs), "HOME": str(self.workspace)}
        # Capturing the output also waits for background jobs.
        result = subprocess.run(
            [BASH, "--norc", "-c", line], cwd=self.workspace, env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
        return self._log.read_text(errors="replace").split("\0")[:-1], result.stderr.decode(errors="replace")
