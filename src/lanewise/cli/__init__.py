"""The `lanewise` command, and the problem strings, workloads and timing that benchmarks share with it."""

from collections.abc import Sequence

import click

_ERROR_STATUS = 2
_INTERRUPTED_STATUS = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    from lanewise.cli.commands import lanewise  # here, so that importing the parser does not load rich
    from lanewise.runtime.toolchain import MissingToolError

    try:
        return lanewise.main(arguments, "lanewise", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return _ERROR_STATUS
    except click.Abort:
        return _INTERRUPTED_STATUS
    except click.ClickException as error:
        message = error.format_message()
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        message = "out of memory; use a smaller batch or smaller sizes"
    except (ValueError, MissingToolError) as error:
        message = str(error)
    click.echo(f"lanewise: {' '.join(message.split())}", err=True)
    return _ERROR_STATUS
