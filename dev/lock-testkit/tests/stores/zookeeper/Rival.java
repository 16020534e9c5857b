import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryOneTime;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.data.ACL;
import org.apache.zookeeper.data.Id;

/** A Curator client. It answers each line of tab-separated words with one line. */
final class Rival {
    private final CuratorFramework curator;
    private final Map<String, InterProcessMutex> mutexes = new HashMap<>();

    private Rival(CuratorFramework curator) {
        this.curator = curator;
    }

    public static void main(String[] args) throws Exception {
        try (CuratorFramework curator = CuratorFrameworkFactory.newClient(args[0], new RetryOneTime(100))) {
            curator.start();
            Rival rival = new Rival(curator);
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                try {
                    System.out.println(rival.run(line.split("\t")));
                } catch (KeeperException refusal) {
                    System.out.println(refusal.code());
                }
            }
        }
    }

    private String run(String[] words) throws Exception {
        String path = words[1];
        InterProcessMutex mutex = mutexes.computeIfAbsent(path, key -> new InterProcessMutex(curator, key));
        switch (words[0]) {
            case "ls":
                return String.join(" ", new TreeSet<>(curator.getChildren().forPath(path)));
            case "get":
                return new String(curator.getData().forPath(path), StandardCharsets.UTF_8);
            case "czxid":
                return Long.toString(curator.checkExists().forPath(path).getCzxid());
            case "enqueue":
                return curator.create()
                        .creatingParentsIfNeeded()
                        .withMode(CreateMode.EPHEMERAL_SEQUENTIAL)
                        .forPath(path, words[2].getBytes(StandardCharsets.UTF_8));
            case "mkdir":
                ACL everyone = new ACL(Integer.parseInt(words[2]), new Id("world", "anyone"));
                List<ACL> acl = Collections.singletonList(everyone);
                return curator.create().withACL(acl).forPath(path);
            case "try":
                return Boolean.toString(mutex.acquire(200, TimeUnit.MILLISECONDS));
            case "delete":
                curator.delete().forPath(path);
                break;
            case "release":
                mutex.release();
                break;
            case "count":
                count(mutex, Path.of(words[2]), Integer.parseInt(words[3]));
                break;
            default:
                throw new IllegalArgumentException(words[0]);
        }
        return "OK";
    }

    /** Appends a letter in two steps, so that an overlap loses one. */
    private static void count(InterProcessMutex mutex, Path file, int times) throws Exception {
        for (int turn = 0; turn < times; turn++) {
            mutex.acquire();
            String before = Files.readString(file);
            Thread.sleep(2);
            Files.writeString(file, before + "j");
            mutex.release();
        }
    }
}
