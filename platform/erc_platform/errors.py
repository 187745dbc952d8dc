"""The errors that a user can mend."""


class UserError(Exception):
    """Bad input. The message names the file or key, the cause and the remedy; the command exits with status 2."""


def check_format(found: object, supported: int, source: object) -> None:
    """Refuse something stored in a format that this release does not know."""
    if found != supported:
        raise UserError(
            f"{source} has format version {found}, and this release reads version {supported}. Upgrade erc-platform."
        )
