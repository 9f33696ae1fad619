// Written by moelite.
package {{ package }};

import static {{ package }}.Classifier.CHANNELS;
import static {{ package }}.Classifier.HEIGHT;
import static {{ package }}.Classifier.WIDTH;

/** A picture as the pixels that training would make of it. Android's own scaling does not antialias. */
final class Pixels {
    private static final int BITS = 22;

    private Pixels() {}

    static byte[] prepare(int[] argb, int width, int height, int rotation) {
        if (rotation % 90 != 0) throw new IllegalArgumentException("The rotation must be a multiple of 90");
        int turns = (rotation / 90 % 4 + 4) % 4;
        int across = turns % 2 == 0 ? width : height, down = turns % 2 == 0 ? height : width;
        int origin = new int[] {0, (height - 1) * width, width * height - 1, width - 1}[turns];
        int right = new int[] {1, -width, -1, width}[turns], below = new int[] {width, 1, -width, -1}[turns];
        byte[] upright = new byte[across * down * CHANNELS];
        for (int y = 0, at = 0; y < down; y++) {
            for (int x = 0; x < across; x++) {
                int colour = argb[origin + y * below + x * right], alpha = colour >>> 24;
                int red = onWhite(colour >> 16, alpha), green = onWhite(colour >> 8, alpha), blue = onWhite(colour, alpha);
                if (CHANNELS == 1) {
                    upright[at++] = (byte) ((19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16);
                } else {
                    upright[at++] = (byte) red;
                    upright[at++] = (byte) green;
                    upright[at++] = (byte) blue;
                }
            }
        }
        double ratio = (double) WIDTH / HEIGHT;
        byte[] narrow = resize(upright, down, across, CHANNELS, Math.min(across, ratio * down), WIDTH);
        return resize(narrow, 1, down, WIDTH * CHANNELS, Math.min(down, across / ratio), HEIGHT);
    }

    private static int onWhite(int value, int alpha) {
        return ((value & 255) * alpha + 255 * (255 - alpha) + 127) / 255;
    }

    /** Along the middle axis of outer x length x inner, the central {@code kept} cells become {@code size}. */
    private static byte[] resize(byte[] source, int outer, int length, int inner, double kept, int size) {
        float start = (float) ((length - kept) / 2), end = (float) ((length + kept) / 2);
        double step = (double) (end - start) / size, reach = Math.max(step, 1);
        byte[] result = new byte[outer * size * inner];
        for (int place = 0; place < size; place++) {
            double centre = start + (place + 0.5) * step, total = 0;
            int first = Math.max((int) (centre - reach + 0.5), 0);
            double[] tent = new double[Math.min((int) (centre + reach + 0.5), length) - first];
            for (int t = 0; t < tent.length; t++) {
                tent[t] = Math.max(0, 1 - Math.abs((first + t + 0.5 - centre) / reach));
                total += tent[t];
            }
            int[] weights = new int[tent.length];
            for (int t = 0; t < tent.length; t++) weights[t] = (int) (0.5 + tent[t] / total * (1 << BITS));
            for (int o = 0; o < outer; o++) {
                for (int i = 0; i < inner; i++) {
                    int sum = 1 << (BITS - 1), at = (o * length + first) * inner + i;
                    for (int t = 0; t < weights.length; t++) sum += weights[t] * (source[at + t * inner] & 255);
                    result[(o * size + place) * inner + i] = (byte) Math.min(sum >> BITS, 255);
                }
            }
        }
        return result;
    }
}
