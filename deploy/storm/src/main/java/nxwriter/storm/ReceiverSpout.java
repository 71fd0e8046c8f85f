package nxwriter.storm;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import org.apache.storm.Config;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Values;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Emits the worker's results, and reconnects after a lost connection. Each stream has one tuple
 * for each window: {@code end}, in nanoseconds since 1970, and {@code pairs}, a list of maps with
 * the keys of the findings of {@code nxcorrelate file --json}.
 */
public final class ReceiverSpout extends BaseRichSpout {
  /** The plain correlations by decreasing magnitude, with names and sample counts. */
  public static final String PAIR_STREAM = "pairs";

  /** The significant pairs, if {@link Computation#searchesSignificance} is set. */
  public static final String SIGNIFICANT_STREAM = "significant";

  private static final Logger LOG = LoggerFactory.getLogger(ReceiverSpout.class);
  private static final int QUEUE_CAPACITY = 64;
  private static final int DROP_COUNTER_BYTES = 24;

  private record Result(String streamId, long endNs, List<Map<String, Object>> pairs) {}

  private final Computation computation;

  private transient SpoutOutputCollector collector;
  private transient BlockingQueue<Result> results;
  private transient Map<String, Long> lastEndNsByStream;
  private transient Thread reader;

  public ReceiverSpout(Computation computation) {
    this.computation = computation;
  }

  @Override
  public void open(Map<String, Object> config, TopologyContext context, SpoutOutputCollector collector) {
    this.collector = collector;
    results = new ArrayBlockingQueue<>(QUEUE_CAPACITY);
    lastEndNsByStream = new HashMap<>();
    // A virtual thread, because an interrupt then aborts a blocked socket read.
    reader = Thread.ofVirtual().name("receiver-" + computation.name()).start(this::receiveResults);
  }

  private void receiveResults() {
    try {
      while (true) {
        try (var connection = new WorkerConnection()) {
          connection.connectReceiver(computation);
          while (true) {
            results.put(decodeResult(connection.readFrame()));
          }
        } catch (IOException | RuntimeException e) {
          LOG.warn("receiver of \"{}\" on worker {} will reconnect: {}", computation.name(), computation.worker(), e.toString());
        }
        Thread.sleep(WorkerConnection.RECONNECT_BACKOFF);
      }
    } catch (InterruptedException _) {
      // close() was called.
    }
  }

  private Result decodeResult(WorkerConnection.Frame frame) throws IOException {
    ByteBuffer payload = frame.payload();
    long endNs = payload.getLong();
    List<Map<String, Object>> pairs = new ArrayList<>();
    switch (frame.kind()) {
      case 'R' -> {
        int pairCount = payload.position(payload.position() + DROP_COUNTER_BYTES).getInt();
        payload.getInt(); // the matrix's stream count, which the transmitter sets to 0
        while (pairs.size() < pairCount) {
          pairs.add(decodePair(payload));
        }
        return new Result(PAIR_STREAM, endNs, pairs);
      }
      case 'F' -> {
        while (payload.hasRemaining()) {
          Map<String, Object> pair = decodePair(payload);
          pair.put("standard_error", payload.getDouble());
          pair.put("significance", payload.getDouble());
          pair.put("scale", payload.getLong() / 1e9);
          pair.put("lag", payload.getLong() / 1e9);
          pairs.add(pair);
        }
        return new Result(SIGNIFICANT_STREAM, endNs, pairs);
      }
      default -> throw new IOException("frame of kind '%c': expected 'R' or 'F'".formatted(frame.kind()));
    }
  }

  private Map<String, Object> decodePair(ByteBuffer payload) {
    Map<String, Object> pair = new HashMap<>(); // a type that Storm serializes without registration
    pair.put("first_name", computation.logs().get(payload.getInt()));
    pair.put("second_name", computation.logs().get(payload.getInt()));
    pair.put("first_samples", payload.getInt());
    pair.put("second_samples", payload.getInt());
    pair.put("correlation", payload.getDouble());
    return pair;
  }

  @Override
  public void nextTuple() {
    Result result = results.poll();
    // After a reconnection the transmitter repeats its recent requests.
    if (result != null && result.endNs() > lastEndNsByStream.getOrDefault(result.streamId(), Long.MIN_VALUE)) {
      lastEndNsByStream.put(result.streamId(), result.endNs());
      collector.emit(result.streamId(), new Values(result.endNs(), result.pairs()));
    }
  }

  @Override
  public void close() {
    reader.interrupt();
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declareStream(PAIR_STREAM, new Fields("end", "pairs"));
    declarer.declareStream(SIGNIFICANT_STREAM, new Fields("end", "pairs"));
  }

  /** A computation has exactly one receiver. */
  @Override
  public Map<String, Object> getComponentConfiguration() {
    return Map.of(Config.TOPOLOGY_MAX_TASK_PARALLELISM, 1);
  }
}
