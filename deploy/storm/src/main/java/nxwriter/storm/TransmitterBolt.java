package nxwriter.storm;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Sends samples to the worker, and requests the result of each window. Subscribe it to a
 * {@link #SAMPLE_STREAM} and a {@link #WINDOW_END_STREAM}. Times are nanoseconds since 1970.
 *
 * <p>It keeps the recent samples and window ends. After a lost connection it reconnects, refills the
 * worker's window and repeats the requests, so an outage shorter than {@link #REPLAY_HORIZON} loses no result.
 */
public final class TransmitterBolt extends BaseRichBolt {
  /** Samples in any order. One of an unknown log, or at or before the last window end, is ignored. */
  public static final String SAMPLE_STREAM = "samples";

  public static final Fields SAMPLE_FIELDS = new Fields("log", "time", "value");

  /** Increasing window ends, each sent after all samples of its window. */
  public static final String WINDOW_END_STREAM = "window-ends";

  public static final Fields WINDOW_END_FIELDS = new Fields("end");

  public static final Duration REPLAY_HORIZON = Duration.ofSeconds(30);

  private static final Logger LOG = LoggerFactory.getLogger(TransmitterBolt.class);
  private static final int TICK_BYTES = 20;
  private static final int MIN_SAMPLES = 2;
  private static final int ALL_STREAMS = -1;
  private static final long MAX_TIME_NS = (1L << 62) - 1;

  private record Tick(int stream, long timeNs, double value) {}

  private final Computation computation;

  private transient OutputCollector collector;
  private transient Map<String, Integer> streamByLog;
  private transient List<Tick> retainedTicks; // in arrival order
  private transient Deque<Long> retainedEndsNs;
  private transient int sentTickCount; // the prefix of retainedTicks that the worker has
  private transient WorkerConnection connection; // null while disconnected
  private transient long nextConnectNanoTime;

  public TransmitterBolt(Computation computation) {
    this.computation = computation;
  }

  @Override
  public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector collector) {
    this.collector = collector;
    streamByLog = new HashMap<>();
    computation.logs().forEach(log -> streamByLog.put(log, streamByLog.size()));
    retainedTicks = new ArrayList<>();
    retainedEndsNs = new ArrayDeque<>();
    nextConnectNanoTime = System.nanoTime();
  }

  @Override
  public void execute(Tuple tuple) {
    switch (tuple.getSourceStreamId()) {
      case SAMPLE_STREAM -> addSample(tuple.getStringByField("log"), tuple.getLongByField("time"), tuple.getDoubleByField("value"));
      case WINDOW_END_STREAM -> endWindow(tuple.getLongByField("end"));
      default -> throw new IllegalArgumentException(
          "stream \"%s\": expected \"%s\" or \"%s\"".formatted(tuple.getSourceStreamId(), SAMPLE_STREAM, WINDOW_END_STREAM));
    }
    collector.ack(tuple);
  }

  private boolean isAfterLastWindow(long timeNs) {
    return timeNs <= MAX_TIME_NS && timeNs > (retainedEndsNs.isEmpty() ? -MAX_TIME_NS : retainedEndsNs.getLast());
  }

  private void addSample(String log, long timeNs, double value) {
    Integer stream = streamByLog.get(log);
    if (stream != null && isAfterLastWindow(timeNs)) {
      retainedTicks.add(new Tick(stream, timeNs, value));
    }
  }

  private void endWindow(long endNs) {
    if (!isAfterLastWindow(endNs)) {
      return;
    }
    retainedEndsNs.addLast(endNs);
    retainedEndsNs.removeIf(retainedNs -> retainedNs < endNs - REPLAY_HORIZON.toNanos());
    try {
      if (connection != null) {
        sendWindows(List.of(endNs));
      } else if (System.nanoTime() - nextConnectNanoTime >= 0) {
        connection = new WorkerConnection();
        connection.connectTransmitter(computation);
        sentTickCount = 0;
        sendWindows(retainedEndsNs);
      }
    } catch (IOException e) {
      LOG.warn("transmitter of \"{}\" on worker {} will reconnect and refill the window: {}", computation.name(), computation.worker(), e.toString());
      cleanup();
      nextConnectNanoTime = System.nanoTime() + WorkerConnection.RECONNECT_BACKOFF.toNanos();
    }
    long oldestStartNs = retainedEndsNs.getFirst() - computation.window().toNanos();
    retainedTicks.removeIf(tick -> tick.timeNs() <= oldestStartNs);
    sentTickCount = retainedTicks.size();
  }

  private void sendWindows(Iterable<Long> endsNs) throws IOException {
    connection.checkForError();
    while (sentTickCount < retainedTicks.size()) {
      int tickCount = Math.min(retainedTicks.size() - sentTickCount, WorkerConnection.MAX_REQUEST_BYTES / TICK_BYTES);
      ByteBuffer payload = ByteBuffer.allocate(tickCount * TICK_BYTES);
      for (Tick tick : retainedTicks.subList(sentTickCount, sentTickCount + tickCount)) {
        payload.putInt(tick.stream()).putLong(tick.timeNs()).putDouble(tick.value());
      }
      connection.writeFrame('T', payload);
      sentTickCount += tickCount;
    }
    for (long endNs : endsNs) {
      connection.writeFrame('Q', appendQuery(ByteBuffer.allocate(20).putLong(endNs)));
      if (computation.searchesSignificance()) {
        connection.writeFrame('S', appendQuery(ByteBuffer.allocate(12)));
      }
    }
  }

  private ByteBuffer appendQuery(ByteBuffer payload) {
    return payload.putInt(computation.top()).putInt(MIN_SAMPLES).putInt(ALL_STREAMS);
  }

  @Override
  public void cleanup() {
    if (connection != null) {
      connection.close();
      connection = null;
    }
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {}

  /** A computation has exactly one transmitter. */
  @Override
  public Map<String, Object> getComponentConfiguration() {
    return Map.of(Config.TOPOLOGY_MAX_TASK_PARALLELISM, 1);
  }
}
