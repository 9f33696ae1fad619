// Written by moelite.
package {{ package }};

import android.content.Context;
import android.graphics.Bitmap;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.tensorflow.lite.Interpreter;

/** Pictures in, labels out. Make one, keep it, and close it when done. */
public final class Classifier implements AutoCloseable {
    public static final int HEIGHT = {{ height }}, WIDTH = {{ width }}, CHANNELS = {{ channels }};
    static final String[] LABELS = {
{% for label in labels %}
        {{ label | java_string }},
{% endfor %}
    };
    static final String[] EXPERTS = { {{- experts | map("java_string") | join(", ") -}} };
    private static final float LOGIT_SCALE = {{ logit_scale }};

    public static final class Result {
        public final int index;
        public final String label;
        public final float probability;
        /** The integer logit of each class. */
        public final byte[] scores;
        /** The experts that ran; none if the gate answered. */
        public final List<String> experts = new ArrayList<>();

        private Result(byte[] scores, int[] runs) {
            int best = 0;
            for (int c = 1; c < scores.length; c++) {
                if (scores[c] > scores[best]) best = c;
            }
            double total = 0;
            for (byte score : scores) total += Math.exp(LOGIT_SCALE * (score - scores[best]));
            for (int e = 0; e < runs.length; e++) {
                if (runs[e] > 0) experts.add(EXPERTS[e]);
            }
            this.index = best;
            this.label = LABELS[best];
            this.probability = (float) (1 / total);
            this.scores = scores;
        }
    }

    private final Interpreter interpreter;
    private final ByteBuffer input = direct(HEIGHT * WIDTH * CHANNELS);
    private final ByteBuffer scores = direct(LABELS.length), runs = direct(4 * EXPERTS.length);
    private final Map<Integer, Object> outputs = new HashMap<>();

    public Classifier(Context context) throws IOException {
        ByteArrayOutputStream content = new ByteArrayOutputStream();
        try (InputStream asset = context.getAssets().open("{{ package }}/model.tflite")) {
            byte[] block = new byte[1 << 16];
            for (int count; (count = asset.read(block)) > 0; ) content.write(block, 0, count);
        }
        ByteBuffer model = direct(content.size()).put(content.toByteArray());
        model.rewind();
        interpreter = new Interpreter(model, new Interpreter.Options().setNumThreads(1));
        outputs.put(0, scores);
{% if gated %}
        outputs.put(1, runs);
{% else %}
        runs.putInt(0, 1);
{% endif %}
    }

    public Result classify(Bitmap bitmap) {
        return classify(bitmap, 0);
    }

    /** {@code rotation} is the clockwise turn in degrees that makes the picture upright. */
    public Result classify(Bitmap bitmap, int rotation) {
        // ImageDecoder gives hardware bitmaps, whose pixels cannot be read. By name, as old Androids lack the constant.
        boolean hardware = "HARDWARE".equals(String.valueOf(bitmap.getConfig()));
        Bitmap readable = hardware ? bitmap.copy(Bitmap.Config.ARGB_8888, false) : bitmap;
        int width = readable.getWidth(), height = readable.getHeight();
        int[] argb = new int[width * height];
        readable.getPixels(argb, 0, width, 0, 0, width, height);
        return classifyPixels(Pixels.prepare(argb, width, height, rotation));
    }

    /** A camera frame in RGBA_8888, as from CameraX's ImageAnalysis; {@code rowStride} is in bytes. */
    public Result classify(ByteBuffer rgba, int width, int height, int rowStride, int rotation) {
        ByteBuffer frame = rgba.duplicate().order(ByteOrder.BIG_ENDIAN);
        int[] argb = new int[width * height];
        for (int y = 0; y < height; y++) {
            for (int x = 0; x < width; x++) argb[y * width + x] = 0xff000000 | frame.getInt(y * rowStride + 4 * x) >>> 8;
        }
        return classifyPixels(Pixels.prepare(argb, width, height, rotation));
    }

    /** HEIGHT x WIDTH x CHANNELS bytes, each 0 to 255. */
    public synchronized Result classifyPixels(byte[] pixels) {
        if (pixels.length != input.capacity()) {
            throw new IllegalArgumentException("Expected " + input.capacity() + " bytes, not " + pixels.length);
        }
        for (ByteBuffer buffer : new ByteBuffer[] {input, scores, runs}) buffer.rewind();
{% if gated %}
        input.put(pixels);
{% else %}
        for (byte pixel : pixels) input.put((byte) (pixel - 128));
{% endif %}
        input.rewind();
        interpreter.runForMultipleInputsOutputs(new Object[] {input}, outputs);
        byte[] logits = new byte[LABELS.length];
        int[] counts = new int[EXPERTS.length];
        for (int c = 0; c < logits.length; c++) logits[c] = scores.get(c);
        for (int e = 0; e < counts.length; e++) counts[e] = runs.getInt(4 * e);
        return new Result(logits, counts);
    }

    @Override
    public synchronized void close() {
        interpreter.close();
    }

    private static ByteBuffer direct(int size) {
        return ByteBuffer.allocateDirect(size).order(ByteOrder.nativeOrder());
    }
}
