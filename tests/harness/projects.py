"""Project folders for tests."""

import textwrap


def write_files(folder, files):
    """A file that begins with #! is made executable."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = (textwrap.dedent(content).lstrip("\n") if content.startswith("\n") else content).encode()
        path.write_bytes(content)
        path.chmod(0o755 if content.startswith(b"#!") else 0o644)
    return folder
