package nxwriter.storm.example;

import com.google.flatbuffers.Table;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Optional;

/** Reads the scalar messages of fbs/f144.fbs. */
final class F144Decoder extends Table {
  record Sample(String log, long timeNs, double value) {}

  // Offsets in a vtable.
  private static final int SOURCE_NAME = 4, TIMESTAMP = 6, VALUE_TYPE = 8, VALUE = 10, SCALAR = 4;

  /**
   * Returns nothing for another schema or an array.
   *
   * @throws RuntimeException if the message is malformed
   */
  static Optional<Sample> decodeSample(byte[] message) {
    if (message == null || message.length < 8 || !__has_identifier(ByteBuffer.wrap(message), "f144")) {
      return Optional.empty();
    }
    ByteBuffer buffer = ByteBuffer.wrap(message).order(ByteOrder.LITTLE_ENDIAN);
    var root = new F144Decoder(buffer, buffer.getInt(0));
    var scalar = new F144Decoder(buffer, root.__indirect(root.findRequiredField(VALUE)));
    int type = buffer.get(root.findRequiredField(VALUE_TYPE));
    if (type < 1 || type > 10) {
      return Optional.empty();
    }
    // Flatbuffers omit a field whose value is 0.
    long timeNs = root.__offset(TIMESTAMP) == 0 ? 0 : buffer.getLong(root.findRequiredField(TIMESTAMP));
    double value = scalar.__offset(SCALAR) == 0 ? 0 : readNumber(buffer, scalar.findRequiredField(SCALAR), type);
    return Optional.of(new Sample(root.__string(root.findRequiredField(SOURCE_NAME)), timeNs, value));
  }

  private F144Decoder(ByteBuffer buffer, int position) {
    __reset(position, buffer);
  }

  private int findRequiredField(int vtableOffset) {
    int offset = __offset(vtableOffset);
    if (offset == 0) {
      throw new IllegalArgumentException("f144 message lacks the field at vtable offset " + vtableOffset);
    }
    return bb_pos + offset;
  }

  /** {@code type} is the member's number in the union Value. */
  private static double readNumber(ByteBuffer buffer, int position, int type) {
    return switch (type) {
      case 1 -> buffer.get(position);
      case 2 -> Byte.toUnsignedInt(buffer.get(position));
      case 3 -> buffer.getShort(position);
      case 4 -> Short.toUnsignedInt(buffer.getShort(position));
      case 5 -> buffer.getInt(position);
      case 6 -> Integer.toUnsignedLong(buffer.getInt(position));
      case 7 -> buffer.getLong(position);
      case 8 -> buffer.getLong(position) + (buffer.getLong(position) < 0 ? 0x1p64 : 0);
      case 9 -> buffer.getFloat(position);
      default -> buffer.getDouble(position);
    };
  }
}
