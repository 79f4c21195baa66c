name: monai-multipath
display_name: monai-multipath
categories: [Segmentation, Measurement]
contributions:
  commands:
    - id: monai-multipath.segment
      title: Segment and measure cells, nuclei or colonies
      python_name: monai_multipath.apps.napari.widget:SegmentWidget
  widgets:
    - command: monai-multipath.segment
      display_name: Segment
