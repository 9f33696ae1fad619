package android.graphics;

public class Bitmap {
    public enum Config { ARGB_8888, HARDWARE }

    private final int[] argb;
    private final int width;
    private final Config config;

    public Bitmap(int[] argb, int width, Config config) { this.argb = argb; this.width = width; this.config = config; }

    public int getWidth() { return width; }

    public int getHeight() { return argb.length / width; }

    public Config getConfig() { return config; }

    public Bitmap copy(Config config, boolean mutable) { return new Bitmap(argb, width, config); }

    public void getPixels(int[] pixels, int offset, int stride, int x, int y, int width, int height) {
        if (config == Config.HARDWARE) throw new IllegalStateException("pixel access is not supported");
        System.arraycopy(argb, 0, pixels, offset, stride * height);
    }
}
