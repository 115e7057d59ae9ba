package logmill.clients;

/** The program for Kafka's Java client. */
public final class JavaClient {
  private JavaClient() {}

  /** Takes the bootstrap addresses. */
  public static void main(String[] arguments) throws Exception {
    Program.exitOnAnyFailure();
    Cluster cluster = new Cluster(arguments[0]);
    RoundTrip.run(cluster);
    Pipeline.run(cluster);
    Fencing.run(cluster);
    StaticMembers.run(cluster);
    System.exit(0);
  }
}
