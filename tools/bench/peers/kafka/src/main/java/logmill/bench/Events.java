package logmill.bench;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.util.stream.IntStream;

/** The jobs' events, each made from its number alone. */
final class Events {
  static final int USERS = 1000;
  static final long MINUTE = 60_000;

  /** On a whole minute. */
  static final long START = 1_700_000_040_000L;

  private static final int PAGES = 5000;
  private static final String[] COUNTRIES = {"DE", "US", "JP", "BR"};
  private static final byte[][] USER_KEYS = keys("user-", USERS);
  private static final byte[][] PAGE_KEYS = keys("/products/", PAGES);

  private Events() {}

  private static byte[][] keys(String prefix, int count) {
    return IntStream.range(0, count)
        .mapToObj(number -> (prefix + number).getBytes(US_ASCII))
        .toArray(byte[][]::new);
  }

  /** SplitMix64. */
  private static long scramble(long number) {
    long mixed = (number + 1) * 0x9e3779b97f4a7c15L;
    mixed = (mixed ^ (mixed >>> 30)) * 0xbf58476d1ce4e5b9L;
    mixed = (mixed ^ (mixed >>> 27)) * 0x94d049bb133111ebL;
    return mixed ^ (mixed >>> 31);
  }

  static int user(long id) {
    return (int) ((scramble(id) >>> 32) % USERS);
  }

  static long amount(long id) {
    return (scramble(id) & 0xffffffffL) % 10_000;
  }

  private static int page(long id) {
    return (int) ((scramble(~id) >>> 32) % PAGES);
  }

  static byte[] userKey(long id) {
    return USER_KEYS[user(id)];
  }

  static byte[] pageKey(long id) {
    return PAGE_KEYS[page(id)];
  }

  static byte[] json(long id, int user, long at) {
    String json =
        "{\"id\":" + id + ",\"user\":\"user-" + user + "\",\"page\":\"/products/" + page(id)
            + "\",\"country\":\"" + COUNTRIES[(int) (id % COUNTRIES.length)]
            + "\",\"amount\":" + amount(id) + ",\"at\":" + at + "}";
    return json.getBytes(US_ASCII);
  }

  /** The numbers in a result, in order, the user's first. No field's name has a digit. */
  static long[] numbers(byte[] row, int count) {
    long[] numbers = new long[count];
    int found = 0;
    for (int at = 0; at < row.length; at++) {
      if (isDigit(row[at])) {
        numbers[found] = numbers[found] * 10 + row[at] - '0';
        found += isDigit(row[at + 1]) ? 0 : 1;
      }
    }
    if (found != count) {
      throw wrong(row);
    }
    return numbers;
  }

  private static boolean isDigit(byte letter) {
    return letter >= '0' && letter <= '9';
  }

  static IllegalStateException wrong(byte[] row) {
    return new IllegalStateException("a wrong or repeated result: " + new String(row, US_ASCII));
  }
}
