import java.math.BigDecimal;
import java.nio.file.Path;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

/** Prints what test_examples.py checks, a line for each row. */
public class Score {
  static Map<String, Object> row(Object... changes) {
    Map<String, Object> row = new HashMap<>(Map.of(
        "income", 52000, "loan amount", new BigDecimal("30000.5"), "state", "Qu\u00e9bec", "job", "clerk",
        "term", 60L, "owner", false, "branch", (1L << 53) + 1, "note", List.of()));
    for (int at = 0; at < changes.length; at += 2) row.put((String) changes[at], changes[at + 1]);
    row.values().remove("absent");
    return row;
  }

  static void show(Runnable action) {
    try {
      action.run();
    } catch (IllegalArgumentException | IllegalStateException error) {
      System.out.println(error.getMessage());
    }
  }

  public static void main(String[] arguments) {
    Filbert model = new Filbert(Path.of(arguments[0]));
    for (Map<String, Object> row : List.of(
        row(), row("income", null, "id", 4), row("job", "absent", "branch", (1L << 53) + 2),
        row("state", "TX"), row("income", "absent", "incme", 1), row("income", List.of()), row("job", "clerk\0"),
        Map.<String, Object>of())) {
      show(() -> {
        Filbert.Result result = model.score(row, 2);
        StringBuilder line = new StringBuilder(result.values()[0] + "\t" + result.labels().get(0));
        for (Filbert.Reason reason : result.reasons()) line.append("\t" + reason.name() + "\t" + reason.value());
        System.out.println(line);
      });
    }
    try (Filbert dated = new Filbert(Path.of(arguments[1]))) {
      ZonedDateTime zoned = ZonedDateTime.of(2024, 7, 1, 1, 30, 0, 123_456_789, ZoneId.of("Europe/Paris"));
      for (Object date : List.of(zoned, zoned.toInstant(), zoned.toOffsetDateTime())) {
        show(() -> System.out.println(Math.round(dated.score(Map.of("at", date, "grade", 'B')).values()[0])));
      }
    }
    show(() -> model.score(row(), 11));
    show(() -> new Filbert(Path.of(arguments[0], "absent")));
    System.out.println(IntStream.range(0, 2000).parallel()
        .mapToDouble(at -> model.score(row()).values()[0]).distinct().count());
    model.close();
    model.close();
    show(() -> model.score(row()));
  }
}
