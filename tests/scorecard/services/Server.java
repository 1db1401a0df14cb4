import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.security.MessageDigest;
import java.util.Collections;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;

/** A service of 96 threads: one of 64 takes a request, and four of 32 others work on it at once. */
public class Server {
    public static void main(String[] arguments) throws Exception {
        var workers = Executors.newFixedThreadPool(32);
        Callable<byte[]> part = () -> MessageDigest.getInstance("MD5").digest(new byte[96 * 1024]);
        var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
        var server = HttpServer.create(address, 128);
        server.setExecutor(Executors.newFixedThreadPool(64));
        server.createContext("/", exchange -> {
            try (exchange) {
                workers.invokeAll(Collections.nCopies(4, part));
                byte[] body = "END\n".getBytes();
                exchange.sendResponseHeaders(200, body.length);
                exchange.getResponseBody().write(body);
            } catch (InterruptedException stopped) {
                Thread.currentThread().interrupt();
            }
        });
        server.start();
    }
}
