import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

NAMES = (f"rows_{number}" for number in itertools.count())
WAREHOUSES = [
    "duckdb",
    "ibis",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ["postgres", "clickhouse", "spark"]),
]
OTHERS = ["pandas", "nullable", "objects", "polars", "lazy", "pyarrow", "csv", "parquet", "xlsx"]


@pytest.fixture
def write(tmp_path):
    """Save text or bytes, and give the path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture(scope="session")
def spark():
    sql = pytest.importorskip("pyspark.sql")
    builder = sql.SparkSession.builder.master("local[1]")
    settings = {"ui.enabled": "false", "sql.shuffle.partitions": "1", "sql.session.timeZone": "UTC"}
    settings |= {"driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1"}
    for name, value in settings.items():
        builder = builder.config(f"spark.{name}", value)
    session = builder.getOrCreate()
    yield session
    session.stop()


@pytest.fixture(scope="session")
def postgres():
    """Gives connections to a server of our own, which listens on a socket in its folder alone."""
    ibis = pytest.importorskip("ibis")
    pytest.importorskip("psycopg")
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if found[0] is None:
        pytest.skip("PostgreSQL is not installed")
    # PostgreSQL refuses to run as root.
    owner = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [Path(found[0]).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=owner, cwd=folder, stdout=subprocess.DEVNULL)

        if owner:
            shutil.chown(folder, owner)
        run("initdb", "--no-sync", "--auth=trust", "--username=tests", "--encoding=UTF8")
        run("pg_ctl", "-l", f"{folder}/log", "-o", f"-k {folder} -h '' -F", "start")
        yield lambda **more: ibis.postgres.connect(
            host=folder, user="tests", database="postgres", **more
        )
        run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(scope="session")
def clickhouse():
    pytest.importorskip("chdb")
    client = pytest.importorskip("clickhouse_connect").get_client(interface="chdb")
    return pytest.importorskip("ibis").clickhouse.from_connection(client)


def converter(kind, request, folder):
    """A function from a PyArrow table to the same rows in an engine or a format."""
    if kind == "duckdb":
        # In DuckDB 1.4, a relation does not keep its connection open.
        request.addfinalizer((connection := duckdb.connect()).close)
        return connection.execute("SET TimeZone = 'UTC'").from_arrow
    if kind == "spark":
        session = request.getfixturevalue("spark")
        typed = pytest.importorskip("pyspark.sql.pandas.types").from_arrow_schema
        return lambda table: session.createDataFrame(table, typed(table.schema, True))
    if kind == "clickhouse":
        return lambda table: in_clickhouse(request.getfixturevalue(kind), table, folder)
    if kind == "postgres":
        connect = request.getfixturevalue(kind)
        writer, reader = connect(), connect(options="-c default_transaction_read_only=on")
        return lambda table: reader.table(
            writer.create_table(next(NAMES), table).get_name().split(".")[-1]
        )
    if kind in ("ibis", "sqlite"):
        ibis = pytest.importorskip("ibis")
        connection = (ibis.duckdb if kind == "ibis" else ibis.sqlite).connect()
        return lambda table: connection.create_table(next(NAMES), table)

    def convert(table):
        path, frame = folder / f"{next(NAMES)}.{kind}", table.to_pandas()
        match kind:
            case "pandas":
                return frame.set_axis([0] * len(frame))
            case "nullable":
                return frame.convert_dtypes().astype({frame.columns[1]: "category"})
            case "objects":
                return frame.astype(object)
            case "polars":
                return pl.from_arrow(table)
            case "lazy":
                return pl.from_arrow(table).lazy()
            case "pyarrow":
                return table
            case "parquet":
                pq.write_table(table, path)
            case "xlsx":
                zoned = frame.select_dtypes("datetimetz").columns
                frame.astype(dict.fromkeys(zoned, str)).to_excel(path, index=False)
            case _:
                frame.to_csv(path, index=False)
        return path

    return convert


def in_clickhouse(connection, table, folder):
    """Only a column that has a null is Nullable, so that outer joins give zeros."""
    name = next(NAMES)
    fields = [column.with_nullable(bool(table[column.name].null_count)) for column in table.schema]
    schema = pytest.importorskip("ibis").Schema.from_pyarrow(pa.schema(fields))
    connection.create_table(name, schema=schema, engine="Memory")
    pq.write_table(table, path := folder / f"{name}.parquet")
    connection.con.command(f"INSERT INTO {name} SELECT * FROM file('{path}')")
    return connection.table(name)


@pytest.fixture(params=[*OTHERS, *WAREHOUSES])
def engine(request, tmp_path):
    return converter(request.param, request, tmp_path)


@pytest.fixture(params=WAREHOUSES)
def warehouse(request, tmp_path):
    return converter(request.param, request, tmp_path)


@pytest.fixture
def convert(request, tmp_path):
    """As `engine`, for the one that a test names."""
    return lambda kind, table: converter(kind, request, tmp_path)(table)


_STUDIES = [
    pytest.param(name, marks=[pytest.mark.slow, pytest.mark.study])
    for name in ["clickhouse", "spark"]
]


@pytest.fixture(
    params=["pandas", "csv", "ibis", pytest.param("postgres", marks=pytest.mark.slow), *_STUDIES]
)
def sql_engine(request, tmp_path):
    """For long queries: each dialect once, since every frame and file is read by DuckDB."""
    return converter(request.param, request, tmp_path)
