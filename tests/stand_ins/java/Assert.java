package org.junit;

public class Assert {
    public static void assertTrue(String message, boolean holds) {
        if (!holds) throw new AssertionError(message);
    }
}
