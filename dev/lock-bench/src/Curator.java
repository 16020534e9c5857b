import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.ExponentialBackoffRetry;

/** For each line "THREADS NANOSECONDS", lets each thread cycle its own mutex, and prints an outcome. */
final class Curator {
    private Curator() {}

    public static void main(String[] args) throws Exception {
        ExecutorService threads = Executors.newCachedThreadPool();
        try (CuratorFramework curator = CuratorFrameworkFactory.newClient(args[0], new ExponentialBackoffRetry(1000, 3))) {
            curator.start();
            if (!curator.blockUntilConnected(2, TimeUnit.MINUTES)) {
                throw new IllegalStateException("cannot connect");
            }
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] words = line.split(" ");
                long start = System.nanoTime();
                long end = start + Long.parseLong(words[1]);
                List<Callable<Long>> tasks = new ArrayList<>();
                for (int task = 0; task < Integer.parseInt(words[0]); task++) {
                    InterProcessMutex mutex = new InterProcessMutex(curator, "/curator/free-" + task);
                    tasks.add(() -> cycle(mutex, end));
                }
                List<Long> grants = new ArrayList<>();
                for (Future<Long> task : threads.invokeAll(tasks)) {
                    grants.add(task.get());
                }
                double seconds = (System.nanoTime() - start) / 1e9;
                System.out.println("{\"seconds\":" + seconds + ",\"grants\":" + grants + "}");
            }
        } finally {
            threads.shutdownNow();
        }
    }

    private static long cycle(InterProcessMutex mutex, long end) throws Exception {
        long grants = 0;
        do {
            if (!mutex.acquire(2, TimeUnit.MINUTES)) {
                throw new IllegalStateException("cannot acquire");
            }
            mutex.release();
            grants++;
        } while (System.nanoTime() - end < 0);
        return grants;
    }
}
