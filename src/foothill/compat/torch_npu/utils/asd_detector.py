from foothill.utils.checksum import register_asd_hook, set_asd_loss_scale
