# The datasets that are recognised by themselves. docs/datasets.md explains each field.
# Where two datasets have the same folders, the first one wins a tie.

casme2:
  title: CASME II
  fps: 200
  paths: ["{subject}/{clip}"]
  names: { subject: '(?:sub)?\d+', clip: 'ep\d[^/.]*' }
  frames: '(?:reg_)?img\d+'
  raw_size: [640, 480]
  labels: [disgust, fear, happiness, others, repression, sadness, surprise]
  default_protocol: megc
  protocols:
    megc:
      labels: { disgust: negative, repression: negative, happiness: positive, surprise: surprise }
      # Two clips without a usable apex, and three that only the 2019 sheet calls surprise.
      exclude: [04/EP12_01f, 05/EP09_05f, 24/EP07_01, 24/EP07_04f, 24/EP10_03]
    five-class:
      labels: [disgust, happiness, others, repression, surprise]
  versions:
    24/EP07_01: { sadness: 2014, surprise: 2019 }
  published:
    megc: { clips: 145, subjects: 24, classes: { negative: 88, positive: 32, surprise: 25 } }
    five-class: { clips: 246, subjects: 26 }
    five-class, 2019: { clips: 249, subjects: 26 }
    all: { clips: 255, subjects: 26 }
  barred: [12, 22]
  credit: ©Xiaolan Fu

smic:
  title: SMIC-HS
  aliases: [SMIC-E-HS]
  fps: 100
  paths: ["{subject}/micro/{label}/s*", "{subject}/{label}/s*", "{label}/{subject}_*"]
  names: { subject: 's\d+', label: negative|positive|surprise }
  has_sheet: false
  labels: [negative, positive, surprise]
  cameras: { hs: smic, vis: smic-vis, nir: smic-nir }
  raw_size: [640, 480]
  default_protocol: megc
  published:
    megc: &smic { clips: 164, subjects: 16, classes: { negative: 70, positive: 51, surprise: 43 } }
    five-class: *smic
    all: *smic

smic-vis: { title: SMIC-VIS, fps: 25, people: smic, default_protocol: megc }
smic-nir: { title: SMIC-NIR, fps: 25, people: smic, default_protocol: megc }

samm:
  title: SAMM
  fps: 200
  subject_digits: 3
  paths: ["{subject}/{clip}"]
  names: { subject: '\d+', clip: '\d+_\d+_\d+' }
  raw_size: [960, 650]
  labels: [anger, contempt, disgust, fear, happiness, other, sadness, surprise]
  default_protocol: megc
  protocols:
    megc:
      labels:
        anger: negative
        contempt: negative
        disgust: negative
        fear: negative
        sadness: negative
        happiness: positive
        surprise: surprise
    five-class:
      labels: [anger, contempt, happiness, other, surprise]
  published:
    megc: { clips: 133, subjects: 28, classes: { negative: 92, positive: 26, surprise: 15 } }
    five-class: { clips: 136, subjects: 27 }
    all: { clips: 159, subjects: 29 }
  barred_in_licence: true

casme3:
  title: CAS(ME)³ part A
  aliases: [CAS(ME)³ A]
  fps: 30
  subject_digits: 3
  paths: ["{subject}_{clip}_{onset}", "{subject}/{clip}/color"]
  names: { subject: 'spno\.?\d+', clip: "[a-z]" }
  several_per_recording: true
  raw_size: [1280, 720]
  published:
    all: { clips: 860, subjects: 94 }
  barred: [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 22, 24, 27, 28, 29, 33, 35, 37,
    40, 42, 43, 47, 52, 53, 56, 60, 61, 62, 63, 65, 67, 70, 72, 74, 77, 78, 81, 84, 87, 90, 93, 94, 95, 97,
    98, 99, 101, 109, 110, 111, 112, 113, 114, 116, 118, 120, 121, 129, 130, 131, 134, 135, 142, 147, 153,
    155, 157, 160, 163, 164, 165, 166, 167, 168, 171, 172, 173, 174, 175, 177, 178, 179, 180, 182, 183, 185,
    188, 190, 191, 196, 198, 199, 200, 203, 204, 206, 210, 212,
  ]

casme3c:
  title: CAS(ME)³ part C
  aliases: [CAS(ME)³ C]
  fps: 30
  paths: ["{subject}/{recording}/color"]
  names: { subject: '\d+', recording: "[a-z]", clip: '\d+' }
  columns: { clip: [count] }
  raw_size: [1280, 720]
  published:
    all: { clips: 165, subjects: 30 }
  barred_in_licence: true

casme:
  title: CASME
  aliases: [CASME I, CASME 1]
  fps: 60
  paths: ["{subject}/{clip}"]
  names: { subject: '(?:sub)?\d+', clip: 'ep\d[^/.]*' }
  frames: '(?:reg_)?ep\d.*-\d+'
  columns: { onset: [OnsetF], apex: [ApexF1], offset: [OffsetF] }
  labels: [contempt, disgust, fear, happiness, repression, sadness, surprise, tense]
  spellings: { comtempt: contempt }
  barred_in_licence: true
  credit: ©Xiaolan Fu

mmew:
  title: MMEW
  fps: 90
  paths: ["{clip}"]
  names: { clip: 's\d+-\d+-\d+' }
  cropped: true
  raw_size: [1920, 1080]
  published:
    all: { clips: 300 }
  barred_in_licence: true

4dme:
  title: 4DME
  fps: 60
  paths: ["gray_micro/{subject}/{clip}"]
  session: '_(?:\d|1st|2nd|3rd)' # S13_1st and S13_2nd are one person, as are S49 and S49_2
  columns: { subject: [sub_ID], clip: [fold_name] }
  ignored_units: '\d+\s*\(k\)'
  published:
    all: { clips: 267 }
  barred_in_licence: true

dfme:
  title: DFME
  subject_digits: 4
  paths: ["{clip}"]
  names: { clip: 'sub\d{4}_\d+' }
  barred_in_licence: true

pedfe:
  title: PEDFE
  paths: ["{clip}"]
  names: { clip: '(?P<subject>\d+)_(?P<label>[dfprst])[gs]_\d+' }
  columns: { clip: [PEDFE_code] }
  further_sheets: [combined_results] # Py-Feat's scores, in the public copy
  labels: [anger, disgust, fear, happiness, sadness, surprise]
  spellings: { r: anger, d: disgust, p: fear, f: happiness, t: sadness, s: surprise } # Italian initials
  default_protocol: design
  protocols:
    design: # the people whose number does not divide by four
      subjects: &design [
        1, 2, 3, 5, 6, 7, 9, 10, 11, 13, 14, 15, 17, 18, 19, 21, 22, 23, 25, 26, 27, 29, 30, 31, 33, 34, 35,
        37, 38, 39, 41, 42, 43, 45, 46, 47, 49, 50, 51, 53, 54, 55, 57,
      ]
      exclude: &unusable [5_dg_1, 30_dg_1, 36_ss_3] # two have no file, and the third is a copy of 36_ss_2
    confirm:
      subjects: [4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 56]
      exclude: *unusable
    all:
      exclude: *unusable
    megc: # the people of design, in the classes of MEGC2019
      subjects: *design
      exclude: *unusable
      labels: { anger: negative, disgust: negative, fear: negative, sadness: negative, happiness: positive, surprise: surprise }
  published:
    design: { clips: 1111, subjects: 43 }
    megc: { clips: 1111, subjects: 43 }
    confirm: { clips: 344, subjects: 13 }
    all: { clips: 1455, subjects: 56 }
  credit: PEDFE
  citation: PEDFE is by Miolla, Cardaioli and Scarpazza (2023, doi 10.3758/s13428-022-01914-4).
  public: true
  micro_expressions: false

# Long recordings, for `mer spot`.
casme-sq:
  title: CAS(ME)²
  aliases: [CAS(ME)^2, CASME², CASME^2, CASME_sq]
  fps: 30
  barred_in_licence: true
  credit: ©Xiaolan Fu
