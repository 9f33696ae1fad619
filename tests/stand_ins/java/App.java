package com.example.vision;

import android.content.Context;
import android.graphics.Bitmap;
import java.io.DataInputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/** Runs the parity test, prints the labels, and then a line for each picture on standard input. */
public class App {
    public static void main(String[] arguments) throws Exception {
        new ParityTest().givesWhatPyTorchGave();
        System.out.write((String.join("\0", Classifier.LABELS) + "\0").getBytes(StandardCharsets.UTF_8));
        DataInputStream in = new DataInputStream(System.in);
        try (Classifier classifier = new Classifier(new Context("main"))) {
            for (int pictures = in.readInt(); pictures > 0; pictures--) {
                int width = in.readInt(), height = in.readInt(), rotation = in.readInt(), stride = 4 * width + 12;
                int[] argb = new int[width * height];
                ByteBuffer frame = ByteBuffer.allocateDirect(stride * height);
                for (int i = 0; i < argb.length; i++) {
                    argb[i] = in.readInt();
                    frame.putInt(i / width * stride + i % width * 4, Integer.rotateLeft(argb[i], 8));
                }
                Classifier.Result result = classifier.classify(new Bitmap(argb, width, Bitmap.Config.HARDWARE), rotation);
                System.out.println(Arrays.asList(
                        Arrays.toString(Pixels.prepare(argb, width, height, rotation)), result.index, result.probability,
                        Arrays.toString(classifier.classify(frame, width, height, stride, rotation).scores)));
            }
        }
    }
}
