package logmill.clients;

import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;

/** Counts by key, and fails once, just after a checkpoint whose transaction holds records. */
final class RunningCount extends RichMapFunction<String, Tuple2<String, Long>>
    implements CheckpointedFunction, CheckpointListener {
  // The mini cluster runs its tasks in this JVM, so these outlive a restart of the job.
  static final AtomicBoolean RECOVERED = new AtomicBoolean();
  private static final AtomicBoolean FAILED = new AtomicBoolean();
  private static final long serialVersionUID = 1;

  private transient ValueState<Long> count;
  private boolean counted;
  private boolean checkpointed;
  private boolean restored;

  @Override
  public void initializeState(FunctionInitializationContext context) {
    restored = context.isRestored() && FAILED.get();
  }

  @Override
  public void open(OpenContext context) {
    count = getRuntimeContext().getState(new ValueStateDescriptor<>("count", Long.class));
  }

  @Override
  public Tuple2<String, Long> map(String key) throws Exception {
    counted = true;
    count.update(count.value() == null ? 1 : count.value() + 1);
    return Tuple2.of(key, count.value());
  }

  @Override
  public void snapshotState(FunctionSnapshotContext context) {
    checkpointed = counted;
  }

  @Override
  public void notifyCheckpointComplete(long id) {
    if (restored) {
      RECOVERED.set(true);
    } else if (checkpointed && !FAILED.getAndSet(true)) {
      throw new IllegalStateException("a deliberate failure");
    }
  }
}
