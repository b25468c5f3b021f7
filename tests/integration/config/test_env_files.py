"""The secrets of a copied `.env` file are masked, however the file is written."""

import pytest

from loopd.config.snapshot import Inputs

SECRET = "hunter2-hunter2"


def mask(folder, dotenv, text, encoding="utf-8"):
    (folder / ".env").write_bytes(dotenv.encode(encoding, "surrogateescape"))
    return Inputs("Go", {"copy": [".env"]}, {}, {}).secrets(folder).mask(text)


@pytest.mark.parametrize(
    "dotenv",
    [
        "API_KEY=@",
        "\ufeffAPI_KEY=@\n",
        "A=1\r\nAPI_KEY=@\r\nB=2\r\n",
        "\texport  API_KEY = @ # the live one\n",
        "export API_KEY=@ DEBUG=1\n",
        "API_KEY='@'\n",
        'API_KEY="@";\n',
        'API_KEY="@\n',
        'API_KEY="first line\n@\nlast line"\n',
        'API_KEY="first line\r\n@\r\nlast line"\r\n',
        'API_KEY="first line\\n@"\n',
        "API_KEY=@\nAPI_KEY=another\n",
        "this is broken\nAPI_KEY=@\nNO_VALUE\n",
        'A="never closed\nAPI_KEY="@"\n',
        'DIR="C:\\temp\\"\nAPI_KEY="@"\n',
        "DATABASE=postgres://me:@@localhost/shop\n",
    ],
)
def test_a_secret_is_masked_and_nothing_is_printed(tmp_path, caplog, capfd, dotenv):
    assert mask(tmp_path, dotenv.replace("@", SECRET, 1), f"got {SECRET}.") == "got ***."
    assert not caplog.records
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_file_that_windows_saved_is_masked_with_no_warning(tmp_path, caplog, encoding):
    dotenv = f'# Café shop\r\nAPI_KEY={SECRET}\r\nDB_PASSWORD="pässword-123456"\r\n'
    assert mask(tmp_path, dotenv, f"{SECRET} pässword-123456", encoding) == "*** ***"
    assert not caplog.records


@pytest.mark.parametrize("damage", ["# caf\udce9", "\0"])
def test_a_damaged_utf_8_file_is_still_masked(tmp_path, damage):
    assert mask(tmp_path, f"{damage}\nPASSWORD=pässword-123456\n", "pässword-123456") == "***"


def test_a_secret_is_masked_with_and_without_its_escapes(tmp_path):
    assert mask(tmp_path, r'API_KEY="back\\slash"', r"back\\slash back\slash") == "*** ***"


def test_a_variable_in_a_value_is_not_expanded(tmp_path):
    dotenv = "NAME=shopfront\nAPI_KEY=${NAME}\nPASSWORD=a b${NAME}"
    assert mask(tmp_path, dotenv, "shopfront, a b${NAME}") == "shopfront, ***"


def test_comments_and_ordinary_values_are_not_masked(tmp_path):
    dotenv = "# API_KEY=your-key-here\nHOST=db.internal\n"
    assert mask(tmp_path, dotenv, dotenv) == dotenv
