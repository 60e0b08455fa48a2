from foothill.contrib.dropout import DropoutWithByteMask
