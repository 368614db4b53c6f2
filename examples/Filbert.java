import static java.nio.charset.StandardCharsets.UTF_8;
import static java.time.temporal.ChronoField.MICRO_OF_SECOND;

import com.sun.jna.Native;
import com.sun.jna.NativeLibrary;
import com.sun.jna.Pointer;
import java.math.BigInteger;
import java.nio.file.Path;
import java.time.ZonedDateTime;
import java.time.temporal.Temporal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.StampedLock;

/**
 * A model that {@code filbert export} wrote. Any number of threads may share it.
 *
 * <p>Copy this class into your project. It needs Java 17 or later, and JNA (net.java.dev.jna:jna).
 */
public final class Filbert implements AutoCloseable {
  public record Reason(String name, double value) {}

  /** A classifier has a label for each target, and a regressor has none. Reasons come strongest first. */
  public record Result(double[] values, List<String> labels, List<Reason> reasons) {}

  private static final int UNREAD = 0, TEXT = 2;
  private static final long ABSENT = 0x7FF8_0000_0000_AB5EL;
  private static boolean isBound;

  private final StampedLock lock = new StampedLock();
  private final Map<String, Integer> places = new HashMap<>();
  private final String[] names;
  private final int[] kinds;
  private Pointer model;

  /** A process loads the library of the first folder that it opens, so export all its models with one build. */
  public Filbert(Path folder) {
    bind(folder.resolve("libfilbert.so").toAbsolutePath());
    model = filbert_open(bytes(folder.resolve("model.filbert").toString()));
    check(model != null);
    names = new String[filbert_n_inputs(model)];
    kinds = new int[names.length];
    for (int place = 0; place < names.length; place++) {
      places.put(names[place] = text(filbert_input_name(model, place)), place);
      kinds[place] = filbert_input_kind(model, place);
    }
  }

  public Result score(Map<String, ?> row) {
    return score(row, 0);
  }

  /**
   * Scores a row, and gives at most so many reasons. A null, a NaN and an absent key are missing.
   *
   * @throws IllegalArgumentException if the row does not fit the model. The message names the column.
   */
  public Result score(Map<String, ?> row, int nReasons) {
    long stamp = lock.readLock();
    // Each cell is two words: a double, and the address of a text.
    long[] cells = new long[2 * names.length];
    try {
      if (model == null) throw new IllegalStateException("the model is closed");
      fill(cells, row);
      double[] values = new double[filbert_n_values(model)];
      check(filbert_predict_row(model, cells, values) == 0);
      return new Result(values, labels(cells), reasons(cells, nReasons));
    } finally {
      for (int at = 1; at < cells.length; at += 2) if (cells[at] != 0) Native.free(cells[at]);
      lock.unlockRead(stamp);
    }
  }

  /** Waits for the calls that are under way. */
  @Override
  public void close() {
    long stamp = lock.writeLock();
    filbert_close(model);
    model = null;
    lock.unlockWrite(stamp);
  }

  private void fill(long[] cells, Map<String, ?> row) {
    boolean[] isGiven = new boolean[names.length];
    String unknown = null;
    for (int at = 0; at < cells.length; at += 2) cells[at] = ABSENT;
    for (Map.Entry<String, ?> entry : row.entrySet()) {
      Integer known = places.get(entry.getKey());
      int place = known != null ? known : filbert_input_place(model, bytes(entry.getKey()));
      if (place < 0) {
        unknown = entry.getKey();
        continue;
      }
      if (isGiven[place]) throw new IllegalArgumentException("two keys stand for column '" + names[place] + "'");
      isGiven[place] = true;
      put(cells, place, entry.getValue() == null ? Double.NaN : entry.getValue());
    }
    // Where a column is left out, an unknown key is probably that one misspelt.
    boolean isAnyRead = false, isAnyAbsent = false;
    for (int place = 0; place < names.length; place++) {
      if (kinds[place] == UNREAD) continue;
      if (!isGiven[place] && unknown != null) {
        throw new IllegalArgumentException(
            "the model has no column '" + unknown + "', and '" + names[place] + "' is left out");
      }
      isAnyRead |= isGiven[place];
      isAnyAbsent |= !isGiven[place];
    }
    if (isAnyAbsent && !isAnyRead) {
      throw new IllegalArgumentException("the row has none of the columns " + Arrays.toString(names));
    }
  }

  private void put(long[] cells, int place, Object value) {
    boolean isInteger = value instanceof Long || value instanceof BigInteger;
    boolean needsDigits = isInteger && kinds[place] == TEXT && Math.abs(((Number) value).doubleValue()) >= 0x1p53;
    if (value instanceof Number number && !needsDigits) {
      cells[2 * place] = Double.doubleToRawLongBits(number.doubleValue());
    } else if (value instanceof Boolean truth) {
      cells[2 * place] = Double.doubleToRawLongBits(truth ? 1 : 0);
    } else if (kinds[place] == UNREAD) {
      cells[2 * place] = 0;
    } else if (needsDigits || value instanceof CharSequence || value instanceof Character || value instanceof Enum
        || value instanceof Temporal) {
      String text = (value instanceof Temporal date ? readable(date) : value).toString();
      if (text.indexOf(0) >= 0) throw new IllegalArgumentException("column '" + names[place] + "' holds a NUL");
      byte[] bytes = bytes(text);
      if ((cells[2 * place + 1] = Native.malloc(bytes.length)) == 0) throw new OutOfMemoryError();
      new Pointer(cells[2 * place + 1]).write(0, bytes, 0, bytes.length);
    } else {
      throw new IllegalArgumentException(
          "column '" + names[place] + "' holds a " + value.getClass().getName() + "; expected a number or text");
    }
  }

  /** The library counts whole microseconds, and knows a time zone only by its offset. */
  private static Temporal readable(Temporal date) {
    if (date.isSupported(MICRO_OF_SECOND)) date = date.with(MICRO_OF_SECOND, date.get(MICRO_OF_SECOND));
    return date instanceof ZonedDateTime zoned ? zoned.toOffsetDateTime() : date;
  }

  private List<String> labels(long[] cells) {
    int[] indexes = new int[filbert_n_targets(model)];
    check(indexes.length == 0 || filbert_classify_row(model, cells, indexes) == 0);
    List<String> labels = new ArrayList<>();
    for (int target = 0; target < indexes.length; target++) {
      labels.add(text(filbert_label(model, target, indexes[target])));
    }
    return labels;
  }

  private List<Reason> reasons(long[] cells, int count) {
    // Each reason is two words: the address of a name, and a double.
    long[] words = new long[count == 0 ? 0 : 2 * filbert_most_reasons(model) + 2];
    check(count == 0 || filbert_explain_row(model, cells, count, words) == 0);
    List<Reason> reasons = new ArrayList<>();
    for (int at = 0; at < 2 * count; at += 2) {
      String name = text(new Pointer(words[at]));
      if (!name.isEmpty()) reasons.add(new Reason(name, Double.longBitsToDouble(words[at + 1])));
    }
    return reasons;
  }

  private static synchronized void bind(Path library) {
    if (!isBound) Native.register(Filbert.class, NativeLibrary.getInstance(library.toString()));
    isBound = true;
  }

  private static void check(boolean isDone) {
    if (!isDone) throw new IllegalArgumentException(text(filbert_error()));
  }

  private static byte[] bytes(String text) {
    return (text + '\0').getBytes(UTF_8);
  }

  private static String text(Pointer pointer) {
    return pointer.getString(0, "UTF-8");
  }

  private static native Pointer filbert_open(byte[] path);
  private static native void filbert_close(Pointer model);
  private static native Pointer filbert_error();
  private static native int filbert_n_inputs(Pointer model);
  private static native Pointer filbert_input_name(Pointer model, int place);
  private static native int filbert_input_place(Pointer model, byte[] name);
  private static native int filbert_input_kind(Pointer model, int place);
  private static native int filbert_n_values(Pointer model);
  private static native int filbert_n_targets(Pointer model);
  private static native Pointer filbert_label(Pointer model, int target, int classIndex);
  private static native int filbert_most_reasons(Pointer model);
  private static native int filbert_predict_row(Pointer model, long[] cells, double[] values);
  private static native int filbert_classify_row(Pointer model, long[] cells, int[] classIndexes);
  private static native int filbert_explain_row(Pointer model, long[] cells, int k, long[] reasons);
}
