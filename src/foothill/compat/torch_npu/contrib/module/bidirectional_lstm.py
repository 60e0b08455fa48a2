from foothill.contrib.layers import BiLSTM
