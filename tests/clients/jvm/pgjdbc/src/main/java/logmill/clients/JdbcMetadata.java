package logmill.clients;

import static logmill.clients.Jdbc.ACCOUNTS;
import static logmill.clients.Jdbc.ARRAYS;
import static logmill.clients.Jdbc.CITIES;
import static logmill.clients.Jdbc.COUNTERS;
import static logmill.clients.Jdbc.SCALARS;
import static logmill.clients.Jdbc.lines;
import static logmill.clients.Program.expect;

import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.PreparedStatement;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.util.List;

/** The calls with which a BI tool finds out what exists. */
final class JdbcMetadata {
  private JdbcMetadata() {}

  static void check(Connection connection) throws SQLException {
    checkServer(connection);
    checkTables(connection.getMetaData());
    checkStatement(connection);
  }

  private static void checkServer(Connection connection) throws SQLException {
    DatabaseMetaData server = connection.getMetaData();
    expect("the product", "PostgreSQL", server.getDatabaseProductName());
    expect("whether the connection is valid", true, connection.isValid(0));
    expect("the schema", "public", connection.getSchema());
    int isolation = connection.getTransactionIsolation();
    expect("the isolation", Connection.TRANSACTION_READ_COMMITTED, isolation);
    expect("the first database", System.getenv("PGDATABASE"), lines(server.getCatalogs()).get(0));
    List<String> schemas = lines(server.getSchemas(), "TABLE_SCHEM");
    expect("the schemas", List.of("information_schema", "pg_catalog", "public"), schemas);
    List<String> types = lines(server.getTypeInfo(), "TYPE_NAME", "DATA_TYPE");
    Program.check(types.containsAll(List.of("int8|-5", "text|12")), "the types are " + types);
    Program.check(server.getSQLKeywords().contains("vacuum"), "a keyword is missing");
  }

  private static void checkTables(DatabaseMetaData server) throws SQLException {
    String[] kinds = {"TABLE", "MATERIALIZED VIEW"};
    expect(
        "the tables",
        List.of(
            CITIES + "|MATERIALIZED VIEW",
            ACCOUNTS + "|TABLE",
            ARRAYS + "|TABLE",
            COUNTERS + "|TABLE",
            SCALARS + "|TABLE"),
        lines(
            server.getTables(null, "public", Jdbc.PREFIX.replace("_", "\\_") + "%", kinds),
            "TABLE_NAME",
            "TABLE_TYPE"));
    expect(
        "the columns",
        List.of("id|int8|NO", "owner|text|NO", "city|text|YES", "balance|int4|YES"),
        lines(
            server.getColumns(null, null, ACCOUNTS, "%"),
            "COLUMN_NAME",
            "TYPE_NAME",
            "IS_NULLABLE"));
    expect(
        "a decimal's digits",
        List.of("38|10"),
        lines(server.getColumns(null, null, SCALARS, "amount"), "COLUMN_SIZE", "DECIMAL_DIGITS"));
    expect(
        "an array's type",
        List.of("2003|_text"),
        lines(server.getColumns(null, null, ARRAYS, "label"), "DATA_TYPE", "TYPE_NAME"));
    expect(
        "the key",
        List.of("id|1|" + ACCOUNTS + "_pkey"),
        lines(server.getPrimaryKeys(null, null, ACCOUNTS), "COLUMN_NAME", "KEY_SEQ", "PK_NAME"));
    expect(
        "the indexes",
        List.of(ACCOUNTS + "_pkey|id", ACCOUNTS + "_city_idx|city"),
        lines(server.getIndexInfo(null, null, ACCOUNTS, false, true), "INDEX_NAME", "COLUMN_NAME"));
    expect("the foreign keys", List.of(), lines(server.getImportedKeys(null, null, ACCOUNTS)));
    expect("the procedures", List.of(), lines(server.getProcedures(null, "public", "%")));
  }

  /** The statement never runs. */
  private static void checkStatement(Connection connection) throws SQLException {
    String sql = "SELECT label, amount AS price FROM " + SCALARS + " WHERE big = ?";
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      expect("the parameter", "int8", statement.getParameterMetaData().getParameterTypeName(1));
      ResultSetMetaData result = statement.getMetaData();
      expect("the count of columns", 2, result.getColumnCount());
      expect("the first type", "text", result.getColumnTypeName(1));
      expect("the second name", "price", result.getColumnLabel(2));
      expect("its digits", List.of(38, 10), List.of(result.getPrecision(2), result.getScale(2)));
    }
  }
}
