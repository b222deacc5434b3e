"""Letting a confined command connect to its own Unix sockets and no others, which needs Landlock of Linux 7.1.

The restriction must be applied after bubblewrap's mounts, by a program inside them. That is Perl, which nearly every
Linux has, because Python takes several times as long to start and may be in a hidden directory.
"""

_PERL = "/usr/bin/perl"
# 444 to 446 are landlock_create_ruleset, landlock_add_rule and landlock_restrict_self. Every ruleset forbids renaming
# across directories unless it grants REFER.
_RESTRICT_AND_EXEC_SCRIPT = """
my ($refer, $resolve_unix) = (1 << 13, 1 << 16);
open my $root, "<", "/" or die "/: $!";
my ($handled, $rule) = (pack("Q", $refer | $resolve_unix), pack("Ql", $refer, fileno $root));
my $ruleset = syscall 444, $handled, 8, 0;
$ruleset >= 0 && !syscall(445, $ruleset, 1, $rule, 0) && !syscall(446, $ruleset, 0) or die "Landlock: $!";
delete $ENV{PERL_BADLANG};
exec { $ARGV[0] } @ARGV or die "$ARGV[0]: $!";
"""


def build_landlock_arguments() -> list[str]:
    """Bubblewrap's last arguments before the command. Without Landlock they fail, and the command does not run."""
    return ["--setenv", "PERL_BADLANG", "0", "--", _PERL, "-f", "-e", _RESTRICT_AND_EXEC_SCRIPT, "--"]
