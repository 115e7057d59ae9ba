package logmill.clients;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.Objects;
import java.util.concurrent.Callable;

/** The protocol with the test driver, and the checks that end a program. */
final class Program {
  static final Duration DEADLINE = Duration.ofSeconds(120);

  private Program() {}

  /** Clients leave threads behind that would otherwise keep a failed program alive. */
  static void exitOnAnyFailure() {
    Thread.setDefaultUncaughtExceptionHandler(
        (thread, failure) -> {
          failure.printStackTrace();
          Runtime.getRuntime().halt(1);
        });
  }

  /** Flink's shutdown hook can throw once its class loader has closed, which fails no check. */
  static void exitAsPassed() {
    Thread.setDefaultUncaughtExceptionHandler(null);
    System.exit(0);
  }

  /** Returns once the driver has caused its fault. */
  static void midway() throws IOException {
    System.out.println("midway");
    new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).readLine();
  }

  static void await(String what, Callable<Boolean> condition) throws Exception {
    Instant end = Instant.now().plus(DEADLINE);
    while (!condition.call()) {
      check(Instant.now().isBefore(end), "timed out waiting for " + what);
      Thread.sleep(10);
    }
  }

  static void check(boolean holds, String complaint) {
    if (!holds) {
      throw new AssertionError(complaint);
    }
  }

  static <T> void expect(String what, T wanted, T found) {
    check(Objects.equals(wanted, found), what + ": wanted " + wanted + ", found " + found);
  }
}
