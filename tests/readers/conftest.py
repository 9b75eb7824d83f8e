import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def write(tmp_path):
    """Save text or bytes, and give the path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture(scope="module")
def spark():
    sql = pytest.importorskip("pyspark.sql")
    builder = sql.SparkSession.builder.master("local[1]")
    settings = {"ui.enabled": "false", "sql.shuffle.partitions": "1"}
    settings |= {"driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1"}
    for name, value in settings.items():
        builder = builder.config(f"spark.{name}", value)
    session = builder.getOrCreate()
    yield session
    session.stop()


@pytest.fixture(
    params=[
        *["pandas", "nullable", "objects", "polars", "lazy", "pyarrow", "duckdb", "ibis"],
        *["csv", "tsv.gz", "parquet", "xlsx"],
        pytest.param("spark", marks=pytest.mark.slow),
    ]
)
def engine(request, tmp_path):
    def convert(table):
        path, frame = tmp_path / f"rows.{request.param}", table.to_pandas()
        match request.param:
            case "pandas":
                return frame.set_axis([0] * len(frame))
            case "nullable":
                return frame.convert_dtypes().astype({frame.columns[2]: "category"})
            case "objects":
                return frame.astype(object)
            case "polars":
                return pl.from_arrow(table)
            case "lazy":
                return pl.from_arrow(table).lazy()
            case "pyarrow":
                return table
            case "duckdb":
                return duckdb.from_arrow(table)
            case "ibis":
                connection = pytest.importorskip("ibis").duckdb.connect()
                return connection.create_table("rows", table)
            case "spark":
                return request.getfixturevalue("spark").createDataFrame(table)
            case "parquet":
                pq.write_table(table, path)
            case "xlsx":
                frame.to_excel(path, index=False)
            case _:
                frame.to_csv(path, index=False, sep="," if request.param == "csv" else "\t")
        return path

    return convert
