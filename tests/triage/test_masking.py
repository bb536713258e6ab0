"""Secrets, in every form in which they reach a message or a program."""

import json
import pickle
from urllib.parse import quote

import numpy as np
import pytest

from gpulib.triage.report.masking import Masker

ODD = "pa\\ss'wo\"rd é/1"


@pytest.mark.parametrize(
    ("name", "value", "message", "secret"),
    [
        ("DATABASE_URL", "postgres://app:s3cr3tpw@db/x", "login failed for s3cr3tpw", "s3cr3tpw"),
        ("REDIS", "redis://:p%40ssword@db", "wrong: p@ssword", "ssword"),
        ("DB_PWD", "correcthorse", "KeyError: 'correcthorse'", "correcthorse"),
        ("PGPASSWORD", "hunter2", "hunter2 is wrong", "hunter2"),
        ("HF_TOKEN", "abcdefghijkl", r"'\nabcdefghijkl'", "abcdefghijkl"),
        ("SHARE", "corp\\build-7", repr("corp\\build-7"), "build-7"),
        ("SECRET", ODD, repr(ODD), "rd é"),
        ("SECRET", ODD, repr(repr(ODD)), "rd é"),
        ("SECRET", ODD, repr(ODD.encode()), "rd "),
        ("SECRET", ODD, json.dumps(ODD), "rd "),
        ("SECRET", ODD, quote(ODD, safe=""), "rd%20"),
        ("SSH_KEY", "MIIEvQIBADANBgkqh\nkiG9w0BAQEFAASCBK", "bad line kiG9w0BAQEFAASCBK", "kiG9"),
    ],
)
def test_a_variable_is_masked_however_it_is_shown(name, value, message, secret):
    masker = Masker()
    masker.learn_environment({name: value})
    assert secret in message and secret not in masker.in_prose(message)


@pytest.mark.parametrize(
    "args",
    [
        ["--api-key", "lettersonly"],
        ["--api_key=lettersonly"],
        ["--db-pass", "lettersonly"],
        ["-password", "lettersonly"],
        ["db.password=lettersonly"],
        ["--wandbApiKey", "lettersonly"],
        ["--db", "mysql://me:lettersonly@host/db"],
        ["--url", "https://host/data?access_token=lettersonly&part=1"],
    ],
)
def test_a_typed_secret_is_masked(args):
    masker = Masker()
    masker.learn_arguments(["--epochs", "3000", *args, "--sort-key", "sentence_length"])
    assert masker.in_prose("3000 lettersonly sentence_length") == "3000 <hidden> sentence_length"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "export SERVICE='lettersonly'  # ours\n"),
        ("prod.env", "A=1\r\nSERVICE=lettersonly\r\n"),
        ("settings.json", '{"db": {"password": "lettersonly"}}'),
        ("settings.yaml", "db:\n  api_key: lettersonly\n"),
        ("token", "lettersonly\n"),
        ("netrc", "machine host login me password lettersonly\n"),
        ("netrc", "machine host\n  password lettersonly\n  login me\n"),
        ("pgpass", "host:5432:runs:me:lettersonly\n"),
        ("db.xml", "<db>\n <ns:Password kind='a'>\n  lettersonly\n </ns:Password></db>"),
        ("db.xml", "<password><![CDATA[lettersonly]]></password>"),
        ("app.config", '<add key="DbPassword" value="lettersonly"/>'),
        ("pod.yaml", "- name: DB_PASSWORD\n  value: lettersonly\n"),
        ("users.csv", 'name,password,label\n"Doe, J",lettersonly,3\n'),
        ("users.tsv", "name\tAPI key\nme\tlettersonly\n"),
        ("pairs.csv", "host,db\npassword,lettersonly\n"),
        ("settings.yaml", "authorization: Token lettersonly  # ours\n"),
        ("settings.yaml", "password: >-\n  two lettersonly\nrate: 3\n"),
        ("settings.ini", "# caf\xe9\npassword = lettersonly\n"),
    ],
)
def test_a_secret_from_a_file_is_masked(name, text, tmp_path):
    (tmp_path / name).write_text(text, "latin-1")
    masker = Masker()
    masker.learn_file(tmp_path / name)
    assert masker.in_prose("refused: lettersonly") == "refused: <hidden>"
    if not name.endswith(".env"):  # which is never captured
        assert b"lettersonly" not in masker.in_file(text.encode("latin-1"))


def test_a_secret_far_into_a_large_file_is_masked_and_nothing_else():
    rows = "caf\xe9,3\n".encode("latin-1") * 200_000
    masked = Masker().in_file(rows + b"password: two words\nrate: 3\n")
    assert masked == rows + b"password: <hidden>\nrate: 3\n"


@pytest.mark.parametrize(
    "content",
    [
        "nothing that a pattern knows".encode("utf-16"),
        "password = lettersonly".encode("utf-16-le"),
        bytes(100_000) + pickle.dumps(["from-a-variable"]),
        "".join(["name,password\n", *(f"user,word{n}\n" for n in range(500))]).encode(),
    ],
    ids=["UTF-16", "UTF-16 with no mark", "a pickle", "a list of accounts"],
)
def test_a_file_that_cannot_be_masked_is_refused(content):
    masker = Masker()
    masker.learn_environment({"HF_TOKEN": "from-a-variable"})
    assert masker.in_file(content) is None


@pytest.mark.parametrize(
    "content",
    [
        np.random.default_rng(0).bytes(1 << 20),
        np.arange(32, 127, dtype="u2").tobytes(),
        b'{"password": 4711, "secret": 4712}',
        b"token,key,label\nriver,C major,3\n",
        b"the 1\nsecret 20817\nsecret garden\n",
        b"",
    ],
    ids=["noise", "small integers", "a vocabulary", "a table", "counts", "empty"],
)
def test_ordinary_data_is_left_alone(content):
    assert Masker().in_file(content) == content


@pytest.mark.parametrize(
    "line",
    [
        'API_KEY = "{}"',
        'os.environ["DB_PASSWORD"] = "{}"',
        'os.environ.setdefault("WANDB_API_KEY", "{}")',
        'connect("postgres://me:{}@host/db")',
        'login("hf_{}")',
        'connect("Server=db;Uid=me;Pwd={};")',
        'connect("host=db password={} user=me")',
        'get(url, auth=("me", "{}"))',
        'get(url, auth=HTTPBasicAuth(user, "{}"))',
        'get("https://host/data?part=1&access_token={}")',
        'post("https://hooks.slack.com/services/T01/B02/{}")',
        'post("https://discord.com/api/webhooks/123/{}")',
        'headers = {{"X": "Bearer {}"}}',
    ],
)
@pytest.mark.parametrize("secret", ["a1b2c3d4e5f6g7h8i9j0k1", "a1b2x"])
def test_a_secret_in_the_code_is_masked(line, secret):
    if "hf_" in line or "Bearer" in line:  # these are known by their length too
        secret *= 4
    masker, code = Masker(), line.format(secret)
    masker.learn_text(code, is_code=True)
    assert "a1b2" not in masker.in_code(code)
    compile(masker.in_code(code), "masked", "exec")


def test_ordinary_code_is_left_alone():
    code = (
        'postgres = connect(password=password, user=os.environ["DB_PASSWORD"], db=postgres)\n'
        'pad_token, sort_key = "<pad>", "length"\n'
        'rows.sort(key="attention_scores_by_layer"); eos_token = "<|endoftext|>"\n'
        'pat, first_pass = "[a-z]+", "forward"; pat = "[0-9]+"; this_pass = "backward"\n'
        'verdicts = ["pass", "fail", "secret", "public"]\n'
        'url = f"postgres://me:{password}@host"\n'
        'dsn = f"Pwd={password};Uid={user}"; author = ("Jane", "Smith")\n'
    )
    masker = Masker()
    masker.learn_environment({"DB_PWD": "postgres", "TOKENIZERS_PARALLELISM": "false"})
    masker.learn_text(code, is_code=True)
    assert masker.in_code(code) == code


@pytest.mark.parametrize(
    "text",
    [
        "api_keys:\n  - a1b2c3\n  - 'a1b2c4'\nsize: 12",
        '{"passwords": ["a1b2c3", "a1b2c4"], "size": 12}',
    ],
)
def test_each_secret_of_a_list_is_masked(text):
    masked = Masker().in_file(text.encode())
    assert b"a1b2" not in masked and b"size" in masked and b"12" in masked
