package logmill.bench;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.CompiledPlan;
import org.apache.flink.table.api.TableEnvironment;

/** Flink SQL in one JVM. Planning is a command of its own, so that it is not timed. */
public final class FlinkSqlPeer {
  private CompiledPlan plan;

  private FlinkSqlPeer() {}

  /** Serves {@code plan} and {@code run}. */
  public static void main(String[] arguments) {
    Commands.serve(new FlinkSqlPeer()::handle);
  }

  private String handle(String command, Map<String, String> settings) throws Exception {
    switch (command) {
      case "plan" -> plan(settings);
      case "run" -> plan.execute().await();
      default -> throw new IllegalArgumentException(command);
    }
    return "null";
  }

  /** The script declares tables, and its last statement is the INSERT. */
  private void plan(Map<String, String> settings) throws Exception {
    String[] statements = Files.readString(Path.of(settings.remove("script"))).split(";\n");
    TableEnvironment flink = TableEnvironment.create(Configuration.fromMap(settings));
    for (int at = 0; at < statements.length - 1; at++) {
      flink.executeSql(statements[at]);
    }
    plan = flink.compilePlanSql(statements[statements.length - 1]);
    // The last query's state is collected now, so that this query does not pay for it.
    System.gc();
  }
}
