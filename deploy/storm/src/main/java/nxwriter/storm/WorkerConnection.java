package nxwriter.storm;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.time.Duration;

/** One connection to the worker, in the framing of docs/nxcorrelate.md. */
final class WorkerConnection implements AutoCloseable {
  static final Duration RECONNECT_BACKOFF = Duration.ofMillis(500);
  static final int MAX_REQUEST_BYTES = 1 << 20;

  private static final int MAX_RESPONSE_BYTES = 16 << 20;
  private static final int HANDSHAKE_TIMEOUT_MS = 5000;
  private static final byte PROTOCOL_VERSION = 1;

  record Frame(char kind, ByteBuffer payload) {}

  private final Socket socket = new Socket();
  private DataInputStream input;
  private DataOutputStream output;

  void connectTransmitter(Computation computation) throws IOException {
    connect(computation, 'C', ByteBuffer.allocate(12).putLong(computation.window().toNanos()).putInt(computation.logs().size()).array());
  }

  void connectReceiver(Computation computation) throws IOException {
    connect(computation, 'L', new byte[0]);
  }

  private void connect(Computation computation, char kind, byte[] settings) throws IOException {
    // The name is resolved for each connection, because a restarted worker may have a new address.
    socket.connect(new InetSocketAddress(computation.worker().getHostString(), computation.worker().getPort()), HANDSHAKE_TIMEOUT_MS);
    socket.setKeepAlive(true);
    socket.setTcpNoDelay(true);
    socket.setSoTimeout(HANDSHAKE_TIMEOUT_MS);
    input = new DataInputStream(new BufferedInputStream(socket.getInputStream()));
    output = new DataOutputStream(new BufferedOutputStream(socket.getOutputStream()));
    byte[] name = computation.name().getBytes(UTF_8);
    writeFrame(kind, ByteBuffer.allocate(1 + settings.length + name.length).put(PROTOCOL_VERSION).put(settings).put(name));
    if (readFrame().kind() != 'A') {
      throw new IOException("the response to the handshake is not a frame of kind 'A'");
    }
    socket.setSoTimeout(0);
  }

  /** Sends the bytes of {@code payload} before its position. */
  void writeFrame(char kind, ByteBuffer payload) throws IOException {
    output.writeByte(kind);
    output.writeInt(payload.position());
    output.write(payload.array(), 0, payload.position());
    output.flush();
  }

  /** Returns the next frame, or throws the message of an error frame. */
  Frame readFrame() throws IOException {
    char kind = (char) input.readUnsignedByte();
    long payloadBytes = Integer.toUnsignedLong(input.readInt());
    if (payloadBytes > MAX_RESPONSE_BYTES) {
      throw new IOException("frame of %d bytes: expected at most %d".formatted(payloadBytes, MAX_RESPONSE_BYTES));
    }
    byte[] payload = new byte[(int) payloadBytes];
    input.readFully(payload);
    if (kind == 'E') {
      throw new IOException("worker error: " + new String(payload, UTF_8));
    }
    return new Frame(kind, ByteBuffer.wrap(payload));
  }

  /** Throws the worker's error frame, if it has arrived. A transmitter receives no other frame. */
  void checkForError() throws IOException {
    if (input.available() > 0) {
      throw new IOException("unexpected frame of kind '%c'".formatted(readFrame().kind()));
    }
  }

  @Override
  public void close() {
    try {
      socket.close();
    } catch (IOException _) {
      // The connection is being discarded, and has no unsent data.
    }
  }
}
