"""Every flag, and which commands take it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from absl import flags

from privjax.settings import SETTINGS


class Flag(NamedTuple):
    define: Callable[..., Any]
    help: str
    default: Any = None


class Command(NamedTuple):
    """`--help` explains the `required` and `common` flags, and only names the `further` ones."""

    summary: str
    required: tuple[str, ...] = ()
    common: tuple[str, ...] = ()
    further: tuple[str, ...] = ()
    out: str = ""


_TEXT, _LIST, _BOOL = flags.DEFINE_string, flags.DEFINE_list, flags.DEFINE_bool
_INT, _FLOAT = flags.DEFINE_integer, flags.DEFINE_float
FLAGS = {
    "data": Flag(
        _TEXT, "a CSV, TSV, JSON Lines, xlsx, Parquet or NumPy file, Parquet parts, or tfds:NAME"
    ),
    "data_dir": Flag(_TEXT, "where tfds:NAME finds its downloaded files"),
    "label": Flag(_TEXT, "the column of the task's label, or several with commas between them"),
    "private": Flag(_LIST, "the columns to hide"),
    "group": Flag(_TEXT, "the column that says whose row it is"),
    "text": Flag(_LIST, "columns of raw text; other features must then be named", []),
    "image": Flag(_LIST, "columns of image paths; other features must then be named", []),
    "vectors": Flag(_TEXT, "a .npy matrix of features, one row per row of --data"),
    "text_model": Flag(_TEXT, "the hub name or folder of the model that reads text"),
    "features": Flag(_LIST, "the feature columns, if not all the others"),
    "drop": Flag(_LIST, "columns that are not features", []),
    "categorical": Flag(_LIST, "columns whose values are categories, exactly as written", []),
    "numeric": Flag(_LIST, "labels or attributes whose whole numbers are amounts, not classes", []),
    "columns": Flag(_LIST, "the names of all columns, for a CSV file without a header", []),
    "decimal": Flag(_TEXT, "the decimal mark, . or , where the numbers do not show it"),
    "date_order": Flag(_TEXT, "dmy or mdy, where dates such as 01/02/2024 do not show it"),
    "carry": Flag(_LIST, "columns to write beside the encoding, such as an id", []),
    "model": Flag(_TEXT, "the folder that fit wrote"),
    "encoding": Flag(_TEXT, "a .npy, CSV or Parquet file, one row per row of data"),
    "seen": Flag(_TEXT, "a column that is 1 on the encoder's training rows, else 0"),
    "fail_on_leak": Flag(_BOOL, "exit with status 3 for a leak, and 4 if undecided", False),
    "allow_leak": Flag(_BOOL, "encode although the model's audit found a leak", False),
    "method": Flag(_TEXT, "erase, bottleneck, dp_bert, ppsl, l2x_mt, leace, ...", "erase"),
    "steps": Flag(_INT, "train for exactly this many steps"),
    "batch_size": Flag(_INT, "rows per step, over all devices"),
    "seed": Flag(_INT, "of everything random", 0),
    "seeds": Flag(_LIST, "fit each setting with each of these seeds"),
    "dtype": Flag(_TEXT, "of dense layers in training: float32 or bfloat16", "float32"),
    "audit": Flag(_BOOL, "hold out a fifth of the rows and audit on them", True),
    "overwrite": Flag(_BOOL, "replace output that exists", False),
    "checkpoints": Flag(_BOOL, "save progress, so that the same command resumes", True),
    "logdir": Flag(_TEXT, "a folder for losses that TensorBoard reads"),
    "profile": Flag(_TEXT, "a folder for a profiler trace of the command"),
    "cache": Flag(_BOOL, "keep compiled programs in the user's cache folder", True),
    "coordinator": Flag(_TEXT, "HOST:PORT of process 0, in a run of several processes"),
    "processes": Flag(_INT, "how many processes there are"),
    "process_id": Flag(_INT, "which of them this is, from 0"),
    "detect_cluster": Flag(_BOOL, "find those three from the TPU pod or Slurm job", False),
    "server": Flag(_TEXT, "HOST:PORT of a privjax serve that holds the task head"),
    "token_file": Flag(_TEXT, "a file with the secret that clients and server share"),
    "ca": Flag(_TEXT, "a PEM file of the authority behind the server's certificate"),
    "patience": Flag(_FLOAT, "seconds of silence after which the peer counts as dead", 30.0),
    "local_share": Flag(_FLOAT, "the share of steps to take before sending anything", 0.75),
    "port": Flag(_INT, "0 takes a free one", 7070),
    "host": Flag(_TEXT, "any but loopback needs TLS and a token", "127.0.0.1"),
    "certificate": Flag(_TEXT, "a PEM certificate chain for TLS"),
    "key": Flag(_TEXT, "its PEM private key"),
} | {
    name: Flag(_BOOL if setting.kind is bool else _LIST, setting.meaning)
    for name, setting in SETTINGS.items()
}

INPUTS = ("data", "vectors", "model", "encoding")  # These and "out" may be in a bucket.
LOCAL = ("data_dir", "text_model", "logdir", "profile", "token_file", "ca", "certificate", "key")
_READING = ("vectors", "columns", "decimal", "date_order", "data_dir", "text_model", "profile")
_COLUMNS = ("categorical", "numeric", *_READING)
_ROLES = ("group", "text", "features", "drop")
_HOSTS = ("coordinator", "processes", "process_id", "detect_cluster")
_TRAINING = (*SETTINGS, "batch_size", "dtype", *_COLUMNS, *_HOSTS)
_VERDICT = ("audit", "fail_on_leak")
_CLIENT = ("token_file", "ca", "patience")
COMMANDS = {
    "demo": Command("Hide the slant of handwritten digits, and attack the result."),
    "fit": Command(
        "Learn an encoder, and audit it on held-out rows.",
        ("data", "out"),
        ("private", "label", *_ROLES, "image", "method", "steps", "seed", *_VERDICT, "overwrite"),
        (*_TRAINING, "checkpoints", "logdir", "server", *_CLIENT, "local_share"),
        out="the folder for the model and its report",
    ),
    "transform": Command(
        "Encode rows with a saved model.",
        ("model", "data", "out"),
        ("carry", "allow_leak", "overwrite"),
        _READING,
        out="a .npy, .csv or .parquet file",
    ),
    "predict": Command(
        "Predict the label with a saved model, or through a server.",
        ("model", "data", "out"),
        ("server", "overwrite"),
        (*_READING, *_CLIENT, "allow_leak"),
        out="a CSV file",
    ),
    "audit": Command(
        "Attack anyone's encoding.",
        ("data", "encoding", "private"),
        ("out", "label", *_ROLES, "seen", "fail_on_leak", "seed", "overwrite"),
        _COLUMNS,
        out="a folder for the report",
    ),
    "sweep": Command(
        "Try every combination of the listed settings, as in --tau=0.2,0.4.",
        ("data", "private", "label", "out"),
        (*_ROLES, "image", "method", "steps", "seed", "seeds", "overwrite"),
        _TRAINING,
        out="the folder for the results",
    ),
    "serve": Command(
        "Train and run the task head for clients that split their model.",
        ("out",),
        ("port", "host", "certificate", "key", "token_file", "patience"),
        out="the folder for the head",
    ),
}
