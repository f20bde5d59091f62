"""B²TPT for TomSheng21/tta-vlm. Copy this file to online_method/b2tpt.py."""

import clip

import tta_bench

METHOD = {"name": "b2tpt"}  # Add method options here, such as "population": 8.


class B2TPT:
    def __init__(self, model, device):
        self.model = model

    def prepare_model_and_optimization(self, args):
        if args.load or args.load_tecoa or not args.ctx_init or "[CLS]" in args.ctx_init:
            raise ValueError("B2TPT requires --ctx_init without [CLS], and supports neither --load nor --load_tecoa.")
        # The toolkit's model has no token embedding layer, so CLIP is loaded again.
        clip_model = clip.load(args.arch, device="cpu", download_root=clip.DOWNLOAD_ROOT)[0]
        # The toolkit's loader has normalised the images, which is what as_module expects by default.
        self.adapter = tta_bench.as_module(
            METHOD | {"batch_size": args.batch_size},
            clip_model,
            self.model.prompt_learner.classnames,
            template=args.ctx_init.replace("_", " ") + " {}.",
            seed=args.seed,
            device=next(self.model.parameters()).device,
        )

    def pre_adaptation(self):
        """Do nothing. The toolkit calls this before every batch, but the search must persist across batches."""

    def adaptation_process(self, image, images, args):
        return {"output": self.adapter(images)}
