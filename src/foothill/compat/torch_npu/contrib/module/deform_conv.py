from foothill.contrib.resampling import ModulatedDeformConv, ModulatedDeformConv2dFunction

DCNv2 = ModulatedDeformConv
