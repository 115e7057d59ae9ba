package logmill.bench;

/** What a job keeps for one user, or for one user and window. */
public final class Totals {
  public long count;
  public long total;
  public long most;

  Totals add(long amount) {
    count++;
    total += amount;
    most = Math.max(most, amount);
    return this;
  }

  String runningRow(String user) {
    return "{\"user\":\"" + user + "\",\"n\":" + count + ",\"total\":" + total + "}";
  }

  String windowRow(String user, long minute) {
    return "{\"user\":\"" + user + "\",\"minute\":" + minute + ",\"n\":" + count
        + ",\"total\":" + total + ",\"most\":" + most + "}";
  }
}
