package android.content;

import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;

/** Its assets are a source set of the export, in the working directory. */
public class Context {
    private final String sourceSet;

    public Context(String sourceSet) { this.sourceSet = sourceSet; }

    public Context getAssets() { return this; }

    public InputStream open(String name) throws IOException {
        return new FileInputStream("src/" + sourceSet + "/assets/" + name);
    }
}
