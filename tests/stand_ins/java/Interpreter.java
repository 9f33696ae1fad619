package org.tensorflow.lite;

import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Map;

/** Runs the model in interpreter_server.py. Like the real one, it moves the buffers' positions. */
public class Interpreter {
    public static class Options {
        public Options setNumThreads(int threads) { return this; }
    }

    private final Process server;

    public Interpreter(ByteBuffer model, Options options) throws IOException {
        server = new ProcessBuilder("sh", "-c", System.getenv("INTERPRETER_SERVER")).start();
        send(model);
    }

    private void send(ByteBuffer buffer) throws IOException {
        if (!buffer.isDirect()) throw new IllegalArgumentException("not a direct buffer");
        byte[] bytes = new byte[buffer.capacity()];
        buffer.get(bytes);
        DataOutputStream out = new DataOutputStream(server.getOutputStream());
        out.writeInt(bytes.length);
        out.write(bytes);
        out.flush();
    }

    public void runForMultipleInputsOutputs(Object[] inputs, Map<Integer, Object> outputs) {
        try {
            send((ByteBuffer) inputs[0]);
            DataInputStream in = new DataInputStream(server.getInputStream());
            for (int i = 0; i < 2; i++) {
                byte[] output = in.readNBytes(in.readInt());
                if (output.length > 0 != outputs.containsKey(i)) throw new IllegalArgumentException("output " + i);
                if (output.length > 0) ((ByteBuffer) outputs.get(i)).put(output);
            }
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public void close() { server.destroy(); }
}
