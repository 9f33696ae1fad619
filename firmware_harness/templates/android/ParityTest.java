// Written by moelite. Run it on a device or a device farm: ./gradlew connectedAndroidTest
package {{ package }};

import static org.junit.Assert.assertTrue;

import android.app.Instrumentation;
import androidx.test.platform.app.InstrumentationRegistry;
import java.io.DataInputStream;
import java.io.IOException;
import org.junit.Test;

public class ParityTest {
    private static final int VECTORS = {{ count }};
    /** In steps of the scores. Kernels other than XNNPACK round a little differently. */
    private static final int TOLERANCE = {{ tolerance }};

    @Test
    public void givesWhatPyTorchGave() throws IOException {
        Instrumentation test = InstrumentationRegistry.getInstrumentation();
        byte[] pixels = new byte[Classifier.HEIGHT * Classifier.WIDTH * Classifier.CHANNELS];
        try (Classifier classifier = new Classifier(test.getTargetContext());
                DataInputStream vectors = new DataInputStream(test.getContext().getAssets().open("{{ package }}/vectors.bin"))) {
            for (int image = 0; image < VECTORS; image++) {
                vectors.readFully(pixels);
                Classifier.Result result = classifier.classifyPixels(pixels);
                for (byte score : result.scores) {
                    int steps = Math.abs(score - vectors.readByte());
                    assertTrue("Image " + image + " is " + steps + " steps from PyTorch", steps <= TOLERANCE);
                }
                for (String expert : Classifier.EXPERTS) {
                    boolean ran = vectors.readByte() > 0;
                    assertTrue("Image " + image + " took another route", ran == result.experts.contains(expert));
                }
            }
        }
    }
}
