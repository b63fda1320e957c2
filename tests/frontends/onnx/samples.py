"""Whole models, with what single nodes lack: subgraphs, functions, QDQ and sizes that vary."""

SAMPLES = {
    "if": """
        g (float[n, 3] x, bool flag) => (float[] y, float[] z) <int64[1] one = {1}> {
            y, z = If(flag) <
                then_branch = t () => (float[] a, float[] b) {
                    a = Relu(x)
                    b = Concat<axis=0>(x, a)
                },
                else_branch = e () => (float[] c, float[] d) <int64[2] pads = {1, 0}> {
                    c = Softmax(x)
                    d = Pad(c, pads, "", one)
                }>
        }""",
    "if by shape": """
        g (float[2, n] x) => (float[] y) <int64 one = {1}, int64 two = {2}, int64[1] last = {-1}> {
            shape = Shape(x)
            length = Gather(shape, one)
            long = Greater(length, two)
            y = If(long) <
                then_branch = t () => (float[] a) { a = ReduceMax(x, last) },
                else_branch = e () => (float[] b) {
                    found = NonZero(x)
                    b = Cast<to=1>(found)
                }>
        }""",
    "counted loop": """
        g (float[n, 2] x) => (float[] y, float[] all)
        <int64 zero = {0}, float[2] start = {0, 1}, float[2, 2] w = {1, -1, 0.5, 0.25}> {
            shape = Shape(x)
            trips = Gather(shape, zero)
            y, all = Loop(trips, "", start) <
                body = b (int64 i, bool c, float[2] h) => (bool d, float[2] next, float[2] out) {
                    d = Identity(c)
                    row = Gather(x, i)
                    fed = MatMul(h, w)
                    out = Add(row, fed)
                    next = Tanh(out)
                }>
        }""",
    "while loop": """
        g (float[2] x, bool go) => (float[] y, int64[] all) <int64 most = {5}, float top = {6}> {
            y, all = Loop(most, go, x) <
                body = b (int64 i, bool c, float[2] v) => (bool more, float[2] w, int64 s) {
                    w = Add(v, v)
                    peak = ReduceMax<keepdims=0>(w)
                    more = Less(peak, top)
                    s = Identity(i)
                }>
        }""",
    "nested loops": """
        g (float[4] x) => (float[] y)
        <int64 three = {3}, int64 one = {1}, int64[1] first = {0}, float zero = {0}> {
            y = Loop(three, "", zero) <
              body = outer (int64 i, bool c, float sum) => (bool d, float next) {
                d = Identity(c)
                count = Add(i, one)
                next = Loop(count, "", sum) <
                  body = inner (int64 j, bool e, float v) => (bool f, float w) {
                    f = Identity(e)
                    early = Less(j, i)
                    w = If(early) <
                      then_branch = t () => (float a) {
                        end = Unsqueeze(count, first)
                        head = Slice(x, first, end)
                        a = ReduceSum<keepdims=0>(head)
                      },
                      else_branch = u () => (float b) {
                        item = Gather(x, j)
                        b = Add(v, item)
                      }>
                }>
            }>
        }""",
    "scan": """
        g (float[3] s, float[3, n] a, float[n, 3] b) => (float[] t, float[] p) {
            t, p = Scan(s, a, b) <
                num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [0, 1],
                scan_output_axes = [1], scan_output_directions = [1],
                body = b (float[3] v, float[3] i, float[3] j) => (float[3] w, float[3] k) {
                    k = Mul(v, i)
                    w = Add(k, j)
                }>
        }""",
    "functions": """
        g (float[2, n] x, float top) => (float[] y, float[] z) {
            y = local.Outer<slope = 0.5, along = 0>(x, top)
            z = local.Outer(x)
        }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Outer <slope: float = 0.25, along: int = 1> (x, high) => (y) {
            z = local.Inner<a: float = @slope, axis: int = @along>(x)
            y = Clip(z, "", high)
        }
        <domain: "local", opset_import: ["" : 18]>
        Inner <a, axis> (x) => (y) {
            leaked = LeakyRelu<alpha: float = @a>(x)
            soft = Mish(leaked)
            y = Concat<axis: int = @axis>(soft, x)
        }""",
    "qdq convolution": """
        g (float[1, 2, 4, n] x) => (float[] y)
        <float s = {0.03}, uint8 z = {120}, float t = {0.11}, int8 u = {-7},
         int8[2, 2, 1, 3] w = {9, -90, 3, 127, 5, -6, 70, 8, -128, 1, 0, 33},
         float[2] ws = {0.01, 0.02}, int8[2] wz = {0, 0},
         int32[2] b = {100, -900}, float[2] bs = {0.0003, 0.0006}> {
            xq = QuantizeLinear(x, s, z)
            xd = DequantizeLinear(xq, s, z)
            wd = DequantizeLinear<axis=0>(w, ws, wz)
            bd = DequantizeLinear<axis=0>(b, bs)
            sums = Conv<pads=[0, 1, 0, 1], strides=[1, 1], group=1>(xd, wd, bd)
            active = Relu(sums)
            aq = QuantizeLinear(active, t, u)
            ad = DequantizeLinear(aq, t, u)
            pooled = MaxPool<kernel_shape=[2, 1], strides=[2, 1]>(ad)
            pq = QuantizeLinear(pooled, t, u)
            pd = DequantizeLinear(pq, t, u)
            mean = GlobalAveragePool(pd)
            mq = QuantizeLinear(mean, t, u)
            y = DequantizeLinear(mq, t, u)
        }""",
    "qdq dense": """
        g (float[n, 3] x) => (uint8[] y)
        <float s = {0.03}, int8 z = {4}, float t = {0.004}, uint8 u = {0}, int8 wz = {0},
         int8[3, 3] w = {9, -90, 3, 127, 5, -6, 70, 8, -128}, float ws = {0.01},
         int32[3] b = {100, -900, 7}, float bs = {0.0003}> {
            xq = QuantizeLinear(x, s, z)
            xd = DequantizeLinear(xq, s, z)
            wd = DequantizeLinear(w, ws, wz)
            bd = DequantizeLinear(b, bs)
            sums = Gemm<transB=1, alpha=1.0>(xd, wd, bd)
            sq = QuantizeLinear(sums, s, z)
            sd = DequantizeLinear(sq, s, z)
            both = Add(sd, xd)
            bq = QuantizeLinear(both, s, z)
            back = DequantizeLinear(bq, s, z)
            gate = Sigmoid(back)
            y = QuantizeLinear(gate, t, u)
        }""",
    "attention": """
        g (float[batch, n, 4] x) => (float[] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1},
         int64[1] two = {2}, int64[2] heads = {2, -1}, float low = {-99},
         float[4] gain = {1, 2, 3, 4}> {
            shape = Shape(x)
            outer = Slice(shape, first, two)
            split = Concat<axis=0>(outer, heads)
            normal = LayerNormalization<axis=-1>(x, gain)
            parts = Reshape(normal, split)
            q = Transpose<perm=[0, 2, 1, 3]>(parts)
            k = Transpose<perm=[0, 2, 3, 1]>(parts)
            scores = MatMul(q, k)
            length = Gather(shape, one)
            keys = Range(zero, length, one)
            queries = Unsqueeze(keys, second)
            seen = LessOrEqual(keys, queries)
            masked = Where(seen, scores, low)
            shares = Softmax<axis=-1>(masked)
            y = MatMul(shares, q)
        }""",
}
"""In the text syntax, for `models.parsed`."""
